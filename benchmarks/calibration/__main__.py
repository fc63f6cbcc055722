"""How often each method's 95% bounds miss the truth, where 2.5% a side is promised.

    python benchmarks/calibration            every part
    python benchmarks/calibration --quick    a seeded sample of them, for CI

It prints Markdown tables, and exits with 1 if a method misses more often than it promises.
"""

import argparse
import sys

import blind_spot
import enumerated
import simulated
import speed
import stopping

PARTS = {
    "enumerated": enumerated.report,
    "simulated": simulated.report,
    "blind-spot": blind_spot.report,
    "stopping": stopping.report,
    "speed": speed.report,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="fewer sizes and draws, no timings")
    parser.add_argument("--only", choices=PARTS, action="append", help="run just this part")
    arguments = parser.parse_args()
    failures = [
        failure for part in arguments.only or PARTS for failure in PARTS[part](arguments.quick)
    ]
    print("", *(f"MISS {failure}" for failure in failures), f"{len(failures)} misses", sep="\n")
    return bool(failures)


sys.exit(main())
