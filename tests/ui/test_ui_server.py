import json
import re
import sys
import time

import pytest
import requests
from harness import floor

from pytest_oloproof.cli.main import main
from pytest_oloproof.gate.policy import Policy
from pytest_oloproof.gate.verdict import decide
from pytest_oloproof.model.case import Case
from pytest_oloproof.model.criterion import Criterion
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.run import Execution, Result, Run, SuiteRun
from pytest_oloproof.report.html import case_list, html_report

WAITING_APP = """
import pathlib, time

def answer(given):
    pathlib.Path("called").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return {"label": "yes"}
"""


def ask(address, action, **body):
    return requests.post(address + action, json=body, timeout=60).json()


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def ended(address):
    return until(lambda: (job := ask(address, "progress")) and not job["going"] and job)


def page_data(text):
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])


def test_only_its_own_pages_are_answered(workspace, serve):
    workspace.suite("p")
    address = serve()
    origin = address.rsplit("/", 2)[0]
    assert origin.startswith("http://127.0.0.1:")
    home = requests.get(address.rstrip("/"), headers={"Origin": origin})
    policy = home.headers["Content-Security-Policy"]
    assert (home.url, "default-src 'none'" in policy, "unsafe" in policy) == (address, True, False)
    for url, headers in [
        (f"{origin}/", {}),
        (f"{origin}/wröng/", {}),
        (address, {"Host": "example.test"}),
        (address, {"Origin": "http://example.test"}),
        (address, {"Origin": "null"}),
    ]:
        assert requests.get(url, headers=headers).status_code == 403
        assert requests.post(url + "start_run", json={}, headers=headers).status_code == 403
    assert requests.get(address + "start_run").status_code == 405
    assert requests.get(address + "nothing").status_code == 404
    for body in (b"[1]", b"{", b'{"like": 3}', b'{"site": 1}', b'{"cases": {}}'):
        assert requests.post(address + "start_run", data=body).status_code == 400
    assert ask(address, "progress") == {}
    busy = workspace.command("ui", "--no-browser", "--port", origin.rpartition(":")[2])
    assert (busy.code, "cannot listen" in busy.text) == (2, True)


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["ui"]) == 2
    assert "pytest-oloproof[ui]" in capsys.readouterr().err


def test_a_run_can_be_stopped_and_outlives_the_server(workspace, serve):
    workspace.suite("pp", app=WAITING_APP)
    workspace.policy(floor(0.1))
    address = serve()
    try:
        assert ask(address, "start_run")["going"]
        until((workspace.path / "called").exists)
        assert "still going" in ask(address, "start_run")["error"]
        assert ">running<" in requests.get(address).text
        assert "still going" in requests.get(address + "run?id=run_").text
        ask(address, "progress", stop=True)
        assert ended(address)["exit_code"] == 5
        assert ask(address, "start_run")["going"]
        serve.servers[0].kill()
        address = serve()
        assert ask(address, "progress")["going"]
    finally:
        (workspace.path / "go").touch()
    assert ended(address).items() >= {"exit_code": 0, "percent": 100}.items()


def test_drafting_uses_the_system_on_disk_and_survives_it(workspace, serve):
    workspace.suite("p", system={"callable": "app:answer", "timeout_s": 0.5})
    address = serve()
    for body, told in [
        ("print('noise'); return {'label': given['say'] * 2}", "haha"),
        ("raise ValueError('no luck')", "ValueError: no luck"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(7)", "status 7"),
        ("import re; re.match('(a+)+b', 'a' * 99)", "within its `timeout_s`"),
        ("return {'label': (x for x in 'ab')}", "which is not data"),
        ("return {}", "has no `label`"),
    ]:
        workspace.write("app.py", f"def answer(given): {body}")
        assert told in str(ask(address, "draft", edit={"phrasings": [{"text": "ha"}]}))


def test_a_key_in_dot_env_is_not_served_and_not_lost_from_a_question(workspace, serve):
    key = "Ab3dEf6hIj9kLm2nOp5q"
    workspace.write(".env", f"BOT_KEY={key}")
    app = "def answer(given): raise ValueError(open('.env').read())"
    workspace.suite([{"id": "a", "input": {"say": key}, "expected": {"label": "no"}}], app=app)
    address = serve()

    drafted = ask(address, "draft", edit={"phrasings": [{"text": "ha"}]})
    [question] = page_data(requests.get(address + "questions").text)["questions"]

    assert "BOT_KEY=[redacted]\n" in drafted["error"]
    assert key not in requests.get(f"{address}run?id={key}").text
    assert question["phrasings"][0]["text"] == key


@pytest.mark.parametrize("ids", [True, False])
def test_questions_in_a_spreadsheet(workspace, serve, ids):
    workspace.suite("p", dataset={"path": "cases.csv", "input": "text", "expected": "intent"})
    rows = ["id,text,intent", "a,Where is it?,track", "b,Money back,refund"]
    rows = rows if ids else [row.partition(",")[2] for row in rows]
    data = workspace.write("cases.csv", "\n".join(rows) + "\n")
    address = serve()
    seen = page_data(requests.get(address + "questions").text)["questions"][0]
    phrasings = [seen["phrasings"][0] | {"text": "Where, then?"}]
    ask(address, "save_question", edit={"seen": seen["seen"], "phrasings": phrasings})
    ask(address, "save_question", edit={"phrasings": [{"text": "Hello"}], "truth": "greet"})
    first, added = ("a,", "question-1,") if ids else ("", "")
    wanted = [rows[0], f'{first}"Where, then?",track', rows[2], f"{added}Hello,greet"]
    assert data.read_text().splitlines() == wanted


def test_a_large_report_keeps_what_needs_attention_and_says_so():
    total = case_list.MOST_ROWS + 50
    cases = tuple(Case(id=f"c{n}", input=n) for n in range(total))
    results = [Result(case.id, 0, Execution("x" * 2000), {"right": PASSED}) for case in cases]
    results[-1] = results[-1]._replace(judgments={"right": Judgment(False)})
    criteria = (Criterion("right", {"type": "exact_match"}),)
    suite = SuiteRun("big", "oloproof.yaml", cases, criteria, results=tuple(results))
    run = Run("run_1", "2024-01-01T00:00:00Z", "me", None, "finished", (suite,))
    text = html_report(decide(run, Policy.without_rules(), None, {}))
    assert "holds 20,000 of 20,050 results" in text
    assert page_data(text)["rows"][-1]["outcome"] == "missed"
    assert len(text) < case_list.MOST_BYTES


def test_cases_of_a_test_module_can_be_run_again_and_rated(workspace, serve):
    module = """
        import pytest

        @pytest.mark.oloproof(criterion="right")
        @pytest.mark.parametrize("n", [1, 2], ids=["one", "two"])
        def test_small(n):
            assert n < 2
        """
    workspace.write("test_small.py", module)
    workspace.policy(floor(0.01))
    workspace.gate()
    address = serve()
    row = page_data(requests.get(address + "run?id=latest").text)["rows"][1]
    place = {"suite": "small", "case": row["id"], "replicate": 0, "criterion": "right"}
    [rated] = ask(address, "rate", run="latest", word="good", **place)["rows"]
    assert (row["outcome"], rated["outcome"]) == ("missed", "passed")
    ask(address, "start_run", like="latest", cases={"small": [row["id"]]})
    again = page_data(requests.get(address + f"run?id={ended(address)['run']}").text)
    # The test shows no output, so the rating cannot be for the new run's answer.
    assert [each["outcome"] for each in again["rows"]] == ["not run", "missed"]


def test_a_long_output_is_served_whole(workspace, serve):
    long = "word " * 20_000
    workspace.suite("p", app=f"def answer(given): return {{'label': 'word ' * {len(long) // 5}}}")
    workspace.pytest("oloproof.yaml")
    address = serve()

    [shown] = page_data(requests.get(address + "run?id=latest").text)["rows"]
    [whole] = ask(address, "whole_case", run="latest", suite=shown["suite"], case="c0")

    assert shown["output"] == whole["output"] == [["label", long]]
