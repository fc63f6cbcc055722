"""Time a rating in the UI, from the key press to the first frame that shows it.

Needs the `ui` extra, Playwright and Chromium.

    python benchmarks/rating.py [--cases 10000] [--ratings 30]
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

SUITE = """
project: big
dataset: cases.jsonl
system: {name: bot, recorded: outputs.jsonl}
evaluators: [{type: exact_match, criterion: right, field: label}]
slices: [metadata.topic]
"""
POLICY = "version: 1\nrules: [{id: floor, metric: right, min: 0.85}]\n"
# Gives the milliseconds until the rating is on the screen, and until the new verdict has come.
RATE = """async () => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const verdicts = () => performance.getEntriesByName(new URL("summarize", location).href).length;
  performance.clearResourceTimings();
  const start = performance.now();
  document.getElementById("key-b").click();
  do await frame(); while (!document.querySelector("#detail .tag.bad"));
  const shown = performance.now() - start;
  while (!verdicts()) await frame();
  return [shown, performance.now() - start];
}"""


def make_runs(folder: Path, cases: int) -> None:
    """Two runs, of which the first is the second's baseline."""
    rows = [
        {"id": f"c{n}", "input": f"Question {n}", "expected": "yes", "metadata": {"topic": n % 20}}
        for n in range(cases)
    ]
    outputs = [{"id": f"c{n}", "label": "yes" if n % 10 else "no"} for n in range(cases)]
    for name, lines in ("cases.jsonl", rows), ("outputs.jsonl", outputs):
        (folder / name).write_text("".join(json.dumps(each) + "\n" for each in lines))
    (folder / "oloproof.yaml").write_text(SUITE)
    (folder / "release.yaml").write_text(POLICY)
    gate = [sys.executable, "-m", "pytest", "--oloproof-policy=release.yaml"]
    for command in gate, [*gate, "--oloproof-baseline=latest"]:
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)


def time_ratings(address: str, count: int) -> list[list[float]]:
    times = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{address}run?id=latest#cases")
        for _ in range(count):
            page.wait_for_timeout(500)
            times.append(page.evaluate(RATE))
            page.keyboard.press("j")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--ratings", type=int, default=30)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        make_runs(Path(folder), options.cases)
        command = [sys.executable, "-m", "pytest_oloproof", "ui", "--no-browser"]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                times = time_ratings(server.stdout.readline().split()[1], options.ratings)
            finally:
                server.terminate()
    for name, each in zip(("the rating", "the verdict"), zip(*times, strict=True), strict=True):
        print(f"{name}: median {statistics.median(each):.0f} ms, slowest {max(each):.0f} ms")


if __name__ == "__main__":
    main()
