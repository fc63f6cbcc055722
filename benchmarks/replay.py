"""Time what replay adds to a request, and 1,000 replayed cases beside pytest-recording.

It needs openai, httpx, aiohttp and pytest-recording. The model is a server on loopback.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import httpx
import requests

from pytest_oloproof.calls.recording import Recorder, Terms
from pytest_oloproof.calls.spending import Account
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.reuse.cache import Cache
from pytest_oloproof.reuse.options import ReplayOptions

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from fake_models import serving_models

PROMPT, ANSWER = "Answer from this text. " * 90, "It is on its way. " * 30
HEADERS = {"Authorization": "Bearer benchmark-key-0123456789"}
TEST = """
import openai, pytest

client = openai.OpenAI(base_url="{url}/v1", api_key="k")

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range({cases}))
def test_answer(number):
    messages = [{{"role": "user", "content": {prompt!r} + str(number)}}]
    reply = client.chat.completions.create(model="m-1", messages=messages)
    assert reply.choices[0].message.content == {answer!r}
"""
# The marker, and the options of the run that records and of those that replay.
TOOLS = {
    "pytest-oloproof": ('oloproof(replay={"hosts": ["127.0.0.1"]})', "oloproof", [], []),
    "pytest-recording": ("vcr", "recording", ["--record-mode=once"], ["--record-mode=none"]),
}


def time_requests(server, folder, count):
    """Median milliseconds, with the three kinds of request taken in turn."""
    url = f"{server.url}/v1/chat/completions"
    options = {"headers": HEADERS}
    options["json"] = {"model": "m-1", "messages": [{"role": "user", "content": PROMPT}]}
    recorder = Recorder(Cache(folder), Secrets())
    terms = Terms(ReplayOptions(hosts=["127.0.0.1"]), "replay", Account(None, []))
    recorder.start()

    async def measure(name, post):
        seconds = {"plain": [], "sent": [], "replayed": []}
        for number in range(count):
            for kind, samples in seconds.items():
                started = time.perf_counter()
                if kind == "plain":
                    await post()
                else:
                    key = name, number, 0, "system"
                    recording = recorder.recording(terms, key, counts_as_call=True)
                    recording.begin()
                    with recording:
                        await post()
                    assert recording.finish().all_replayed == (kind == "replayed")
                samples.append(time.perf_counter() - started)
        plain, sent, replayed = (statistics.median(each) * 1000 for each in seconds.values())
        print(f"| {name} | {plain:.2f} | {sent:.2f} | {sent - plain:.2f} | {replayed:.2f} |")

    async def measure_each_client():
        for name, client in {"httpx": httpx.Client(), "requests": requests.Session()}.items():

            async def post(client=client):
                return client.post(url, **options).json()

            with client:
                await measure(name, post)
        async with aiohttp.ClientSession() as session:

            async def post():
                return await (await session.post(url, **options)).json()

            await measure("aiohttp", post)

    print("| Client | Plain, ms | Sent and kept, ms | Added, ms | Replayed, ms |")
    print("|---|---|---|---|---|")
    asyncio.run(measure_each_client())
    recorder.close()
    recorder.cache.close()


def time_suites(server, folder, cases, rounds):
    def run(tool, options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", TOOLS[tool][1], *options]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder / tool, env=environment, capture_output=True)
        assert f"{cases} passed".encode() in done.stdout, done.stdout.decode()[-2000:]
        return time.perf_counter() - started

    for tool, (marker, _, recording, _) in TOOLS.items():
        (folder / tool).mkdir()
        test = TEST.format(url=server.url, marker=marker, cases=cases, prompt=PROMPT, answer=ANSWER)
        (folder / tool / "test_answers.py").write_text(test)
        server.take()
        run(tool, recording)
        assert len(server.take()) == cases
    samples = [[run(tool, TOOLS[tool][3]) for tool in TOOLS] for _ in range(rounds)]
    assert not server.take()
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    print(f"\n| Replayed cases | {', s | '.join(TOOLS)}, s | Ratio |\n|---|---|---|---|")
    print(f"| {cases:,} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.1f} |")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", type=int, default=1000)
parser.add_argument("--rounds", type=int, default=3, help="of the whole suites; 0 leaves them out")
arguments = parser.parse_args()
os.environ["no_proxy"] = "127.0.0.1"
with tempfile.TemporaryDirectory() as scratch, serving_models() as models:
    models.say = lambda _: ANSWER
    time_requests(models, Path(scratch), arguments.cases)
    if arguments.rounds:
        time_suites(models, Path(scratch), arguments.cases, arguments.rounds)
