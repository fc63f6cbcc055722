"""Kills runs at random moments, and runs a suite against a failing server.

    python benchmarks/chaos.py kills --signals 100
    python benchmarks/chaos.py flaky --cases 1000 [--workers 2] [--final-faults]

Exits 1 if a promise was broken. POSIX only.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from pytest_oloproof.store.project import Project

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import fake_service

APP = """
import time

def answer(number):
    time.sleep(0.1)
    with open("calls.log", "a") as log:
        log.write(f"{number} {time.time()}\\n")
    return number
"""
SIGNALS_PER_PROJECT = 5


def write_project(folder, cases, system, **keys):
    rows = (json.dumps({"id": f"c{n}", "input": n, "expected": n}) for n in range(cases))
    evaluators = [{"type": "exact_match", "criterion": "right"}]
    suite = {"project": "chaos", "dataset": "cases.jsonl", "evaluators": evaluators}
    policy = {"version": 1, "rules": [{"id": "floor", "metric": "right", "min": 0.8}]}
    (folder / "cases.jsonl").write_text("\n".join(rows))
    (folder / "oloproof.yaml").write_text(json.dumps(suite | {"system": system} | keys))
    (folder / "release.yaml").write_text(json.dumps(policy))
    (folder / "app.py").write_text(APP)


def start(folder, workers):
    """In a process group of its own, which is all that is ever signalled."""
    (folder / "report.json").unlink(missing_ok=True)
    options = (
        f"-q -p oloproof -p xdist -n {workers} --oloproof-policy=release.yaml --oloproof-resume"
    )
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "NO_PROXY": "127.0.0.1"}
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", *options.split(), "--oloproof-json=report.json"],
        cwd=folder,
        env=os.environ | alone,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def report_in(folder):
    path = folder / "report.json"
    return json.loads(path.read_text() or "{}") if path.exists() else {}


def finished_calls(folder):
    """Each call's case and end."""
    log = folder / "calls.log"
    lines = log.read_text().splitlines() if log.exists() else []
    return [tuple(map(float, line.split())) for line in lines]


def faults_after_signal(folder, cases, exit_code):
    unfinished = len({number for number, _ in finished_calls(folder)}) < cases
    if unfinished and (exit_code == 0 or report_in(folder).get("complete")):
        yield "an unfinished run passed or was reported as complete"
    with closing(Project(folder)) as project:
        for entry in project.runs.history():
            results = sum(len(each.results) for each in project.runs.load(entry.run.id).suites)
            if entry.status == "running" or (entry.status == "complete" and results < cases):
                yield f"a run with {results} results is listed as {entry.status}"


def interrupt_repeatedly(seed, signals, cases):
    """One project, whose every run is signalled until the last, which must finish the job."""
    chance, workers = random.Random(seed), seed % 2 * 2
    sent, faults, moments = Counter(), [], []
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name), cases, {"callable": "app:answer"})
        for _ in range(signals):
            before = len(finished_calls(folder))
            process, kind = start(folder, workers), chance.choice([signal.SIGKILL, signal.SIGINT])
            if chance.random() < 0.8:  # the rest fall in start-up, however long that takes
                while len(finished_calls(folder)) == before and process.poll() is None:
                    time.sleep(0.02)
            time.sleep(chance.uniform(0, 2))
            if process.poll() is not None:
                break
            with suppress(ProcessLookupError):
                os.killpg(process.pid, kind)
            signalled = time.time()
            process.communicate(timeout=60)
            moments.append((signalled, time.time()))
            sent[f"{kind.name} {'with -n 2' if workers else 'serial'}"] += 1
            faults += faults_after_signal(folder, cases, process.returncode)
        process = start(folder, workers)
        process.communicate(timeout=300)
        if process.returncode or report_in(folder)["metrics"][0]["observed"] != cases:
            faults.append(f"the last run ended with exit {process.returncode}")
        ages, ended = [], {}
        for number, end in finished_calls(folder):
            if number in ended:  # the reply was lost to the signal that ended its run
                signalled = next((at for at, gone in moments if gone > ended[number]), time.time())
                ages.append(signalled - ended[number])
            ended[number] = end
    faults += [f"a call that ended {age:.2f} s earlier was repeated" for age in ages if age > 1]
    slowest_exit = max((gone - at for at, gone in moments), default=0)
    return sent, [f"seed {seed}: {fault}" for fault in faults], ages, slowest_exit


def kills(options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # children inherit an ignored one
    each = min(SIGNALS_PER_PROJECT, max(1, options.signals // 2))
    seeds = range(options.seed, options.seed + options.signals // each)
    with ThreadPoolExecutor(2) as pool:
        rounds = list(pool.map(lambda seed: interrupt_repeatedly(seed, each, 170 * each), seeds))
    sent, faults, ages, exits = zip(*rounds, strict=True)
    ages = [age for some in ages for age in some]
    print(f"signals: {dict(sorted(sum(sent, Counter()).items()))}")
    print(f"calls repeated: {len(ages)}; the oldest ended {max(ages, default=0):.2f} s before")
    print(f"slowest exit: {max(exits):.1f} s")
    return [fault for some in faults for fault in some]


def flaky(options):
    chance, rate = random.Random(options.seed), options.requests_per_minute
    faults = [
        fake_service.reply(429, Retry_After="1"),
        lambda handler: fake_service.throttle_until(time.time() + 1)(handler),
        *(fake_service.reply(status) for status in (408, 500, 503)),
        *(fake_service.cut, fake_service.cut_midway, fake_service.not_http),
    ]
    if options.final_faults:
        faults += [fake_service.stall, fake_service.trickle, fake_service.not_json]
    with fake_service.serving() as service, tempfile.TemporaryDirectory() as name:
        failing = []

        def answer(request):
            failing.append(fails := chance.random() < 0.3)
            return chance.choice(faults) if fails else request.body

        service.answer = answer
        system = {"http": {"url": service.url}, "timeout_s": 3, "requests_per_minute": rate}
        write_project(folder := Path(name), options.cases, system, concurrency=32)
        started = time.monotonic()
        start(folder, options.workers).communicate(timeout=3600)
        [metric] = report_in(folder)["metrics"]
    missing, busiest = options.cases - metric["observed"], service.most_within(60)
    print(f"{len(failing)} requests in {time.monotonic() - started:.0f} s, {sum(failing)} failed")
    print(f"missing: {missing} of {options.cases}")
    print(f"busiest minute: {busiest} of {rate}; busiest second: {service.most_within(1)}")
    broken = {
        "1% or more are missing": missing >= options.cases / 100 and not options.final_faults,
        "the rate limit was exceeded": busiest > rate,
    }
    return [promise for promise, is_broken in broken.items() if is_broken]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("trial", choices=("kills", "flaky"))
    for option, default in ("seed", 0), ("signals", 100), ("cases", 1000), ("workers", 0):
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--requests-per-minute", type=int, default=1200)
    parser.add_argument(
        "--final-faults", action="store_true", help="add the faults that are not retried"
    )
    options = parser.parse_args()
    faults = {"kills": kills, "flaky": flaky}[options.trial](options)
    print("\n".join(faults) or "No promise was broken.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
