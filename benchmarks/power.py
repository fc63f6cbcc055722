"""How many paired cases give an 80% chance of PASS, by exact sums over the outcomes.

    python benchmarks/power.py [--plot docs/images/power.svg]

It prints a Markdown table, and exits with 1 if `dirichlet` needs more cases than its target.
"""

import argparse
import sys
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import stats

from pytest_oloproof.stats import Sample, difference_evidence


class Rule(NamedTuple):
    name: str
    margin: float  # 0 stands for superiority
    fixed: float
    broken: float
    target: int

    def passes(self, interval):
        return interval.lower >= -self.margin if self.margin else interval.lower > 0


RULES = [
    Rule("margin 5, no case flips", 0.05, 0, 0, 72),
    Rule("margin 5, 4% flip", 0.05, 0.02, 0.02, 187),
    Rule("margin 5, 10% flip", 0.05, 0.05, 0.05, 366),
    Rule("margin 5, 20% flip", 0.05, 0.1, 0.1, 674),
    Rule("margin 10, 20% flip", 0.1, 0.1, 0.1, 179),
    Rule("superiority, 15% fixed, 5% broken", 0, 0.15, 0.05, 170),
    Rule("superiority, 22% fixed, 2% broken", 0, 0.22, 0.02, 47),
]


def evidence(fixed, broken, cases, method):
    rows = np.arange(cases)
    return difference_evidence(Sample(rows < fixed), Sample(rows >= cases - broken), method=method)


@cache
def power(rule, method, cases):
    """The more are broken, the more must be fixed, so one walk finds the edge of PASS."""
    chance, fixed = 0.0, 0
    for broken in range(int(stats.binom.isf(1e-7, cases, rule.broken)) + 1):
        rest = cases - broken
        while fixed <= rest and not rule.passes(evidence(fixed, broken, cases, method).interval()):
            fixed += 1
        enough_fixed = stats.binom.sf(fixed - 1, rest, rule.fixed / (1 - rule.broken))
        chance += stats.binom.pmf(broken, cases, rule.broken) * enough_fixed
    return chance


def cases_for_power(rule, method):
    """The first size to reach 80%. Power climbs in a saw-tooth, so look back from a crossing."""
    crossing = bisect_left(range(2000), 0.8, lo=10, key=lambda n: power(rule, method, n))
    return next(n for n in range(crossing - 10, crossing + 1) if power(rule, method, n) >= 0.8)


def plan_suites(rule):
    pilot = evidence(round(100 * rule.fixed), round(100 * rule.broken), 100, "dirichlet")
    return pilot.units_for_power(rule.passes)


def plot(path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.hashsalt": "power", "svg.fonttype": "none", "font.size": 10})
    figure, panels = plt.subplots(1, 3, figsize=(9.6, 3.2), sharey=True, layout="constrained")
    for panel, rule in zip(panels, (RULES[1], RULES[2], RULES[5]), strict=True):
        sizes = np.linspace(10, 2.6 * rule.target, 40).astype(int).tolist()
        for method, colour, line in ("dirichlet", "#0969da", "-"), ("betting", "#bc4c00", "--"):
            chances = [100 * power(rule, method, cases) for cases in sizes]
            panel.plot(sizes, chances, line, color=colour, label=method)
            needed = cases_for_power(rule, method)
            panel.plot(needed, 80, "o", color=colour)
            panel.annotate(needed, (needed, 80), (3, -13), textcoords="offset points", color=colour)
        panel.axhline(80, color="grey", linewidth=0.6)
        panel.set(xlabel="paired cases", xlim=(0, sizes[-1]), ylim=(0, 102))
        panel.set_title(rule.name, fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("chance of PASS (%)")
    panels[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", metavar="PATH", help="also draw the curves (needs matplotlib)")
    arguments = parser.parse_args()
    print("| Rule and truth | `betting` | `dirichlet` | target | `units_for_power` |")
    print("|---|---|---|---|---|")
    over_target = False
    for rule in RULES:
        betting, dirichlet = (cases_for_power(rule, method) for method in ("betting", "dirichlet"))
        print(f"| {rule.name} | {betting} | {dirichlet} | {rule.target} | {plan_suites(rule)} |")
        over_target |= dirichlet > rule.target
    if arguments.plot:
        plot(arguments.plot)
    return over_target


if __name__ == "__main__":
    sys.exit(main())
