"""HTTP systems against a server that misbehaves."""

import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

import fake_service as fake
import pytest
from harness import at_most, floor
from test_call_callables import executions, saying

from pytest_oloproof.calls import failures
from pytest_oloproof.calls.budget import Account
from pytest_oloproof.calls.job import Job, NotCalled
from pytest_oloproof.calls.limits import Pace, Share
from pytest_oloproof.calls.pool import Lane, Pool


def test_passing_faults_are_retried_and_final_ones_are_not(workspace, service):
    retried = {
        "408": fake.reply(408),
        "500": fake.reply(500),
        "seconds": fake.reply(429, Retry_After="2"),
        "date": lambda handler: fake.throttle_until(time.time() + 3)(handler),
        "nonsense": fake.reply(503, Retry_After="soon"),
        "cut": fake.cut,
        "midway": fake.cut_midway,
        "gibberish": fake.not_http,
    }
    final = {
        "stall": (fake.stall, "Timed out after 1.5 s"),
        "trickle": (fake.trickle, "Timed out after 1.5 s"),
        "page": (fake.not_json, "The reply is not JSON: <html>Welcome</html>"),
        "empty": (fake.reply(200), "The reply is not JSON: (empty)"),
        "shape": ({"other": 1}, 'The reply has no `data.0`: {"other": 1}'),
        "422": (fake.reply(422, "bad field"), "HTTP 422: bad field"),
        "moved": (fake.reply(307, Location="/new"), "HTTP 307: redirects are not followed"),
        "tomorrow": (fake.reply(429, "quota", Retry_After="86400"), "HTTP 429: quota"),
    }
    faults = retried | {name: fault for name, (fault, _) in final.items()}
    good = {"data": [{"label": "yes"}], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}
    service.answer = lambda request: faults[request.body["say"]] if request.attempt == 1 else good
    system = {"http": {"url": service.url, "output_path": "data.0", "timeout_s": 1.5}}
    workspace.suite(saying(*faults), system=system, concurrency=16)
    workspace.policy(floor(0.9))

    outcome = workspace.gate()

    found, requests = executions(workspace), service.take()
    assert outcome.code == 3
    assert Counter(each.body["say"] for each in requests) == Counter([*faults, *retried])
    assert {found[name][:2] == ({"label": "yes"}, None) for name in retried} == {True}
    assert (found["cut"].input_tokens, found["cut"].output_tokens) == (5, 2)
    for name, (_, message) in final.items():
        assert found[name].error.startswith(message)
    for name in "seconds", "date":
        first, second = (each.at for each in requests if each.body["say"] == name)
        assert second - first >= 2


def test_a_get_request_carries_the_input_as_its_query(workspace, service, monkeypatch):
    monkeypatch.setenv("TENANT", "t1")
    service.answer = lambda _: {"label": "yes"}
    http = {"url": f"{service.url}/ask", "method": "get", "headers": {"X-Tenant": "${TENANT}"}}
    workspace.suite(saying("a&b=c"), system={"http": http})

    assert workspace.pytest("oloproof.yaml").code == 0

    [request] = service.take()
    assert (request.path, request.headers["x-tenant"]) == ("/ask?say=a%26b%3Dc", "t1")
    monkeypatch.delenv("TENANT")
    unset = workspace.pytest("oloproof.yaml")
    assert unset.code == 2
    assert "X-Tenant: the environment variable TENANT is not set" in unset.prose


def test_outputs_are_reused_only_to_finish_a_run_of_the_last_hour(workspace, service):
    def run(**keys):
        workspace.suite("p" * 6, system={"http": {"url": service.url}}, **keys)
        return workspace.gate(), len(service.take())

    workspace.policy(at_most(0))
    assert run(budget={"model_calls": 4})[1] == 4
    resumed, calls = run()
    assert (resumed.code, calls) == (0, 2)
    assert "from an unfinished run were reused" in resumed.prose
    assert run(budget={"model_calls": 4})[1] == 4
    with closing(sqlite3.connect(".oloproof/pytest.sqlite")) as store, store:
        store.execute("UPDATE generations SET used = used - 3601")
    assert run()[1] == 6
    with closing(sqlite3.connect(".oloproof/pytest.sqlite")) as store:
        assert store.execute("SELECT count(*) FROM calls").fetchone() == (6,)


def test_a_cached_http_system_keeps_outputs_for_a_new_key_but_not_a_new_tenant(
    workspace, service, monkeypatch
):
    headers = {"Authorization": "Bearer ${BOT_KEY}", "X-Tenant": "${TENANT}"}
    http = {"url": service.url + "?api_key=${BOT_KEY}", "headers": headers}
    workspace.suite("pp", system={"http": http, "cache": True})
    calls = []
    for key, tenant in ("first-key", "t1"), ("second-key", "t1"), ("second-key", "t2"):
        monkeypatch.setenv("BOT_KEY", key)
        monkeypatch.setenv("TENANT", tenant)
        workspace.pytest("oloproof.yaml")
        calls.append(len(service.take()))

    assert calls == [2, 0, 2]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_retries_keep_to_the_rate_too(workspace, service, workers):
    service.answer = lambda request: fake.echo(request) if request.attempt > 1 else fake.reply(500)
    workspace.suite("p" * 12, system={"http": {"url": service.url}, "requests_per_minute": 600})
    workspace.policy(at_most(0))

    assert workspace.gate("-n", workers).code == 0

    assert len(service.requests) == 24
    assert service.most_within(1) <= 11  # a busy machine may delay one into the next second


def submitted(pool, work, count, pace=None):
    jobs = [Job(str(number), work, number) for number in range(count)]
    for job in jobs:
        pool.submit(job, Lane(60, pace, Job.finish))
    return jobs


def test_a_server_that_is_down_is_not_retried_for_every_case(monkeypatch):
    monkeypatch.setattr(failures.random.SystemRandom, "uniform", lambda *_: 0)
    attempts = Counter()

    def down(number):
        attempts[number] += 1
        raise failures.TransientFailure("HTTP 503")

    jobs = submitted(Pool(1, Account(None, []), None), down, 20)

    assert jobs[-1].reply().error == "HTTP 503 (attempt 1)"
    assert list(attempts.values()) == [6] * 16 + [1] * 4


def test_nothing_is_sent_after_a_stop():
    pool, sent, first = Pool(4, Account(None, []), None), [], threading.Event()

    def throttled(number):
        sent.append(number)
        first.set()
        raise failures.TransientFailure("HTTP 429", retry_after_s=100)

    jobs = submitted(pool, throttled, 6, Pace(1, Share()))
    first.wait()
    pool.stop("Stopped.")

    for job in jobs:
        with pytest.raises(NotCalled, match="Stopped"):
            job.reply()
    assert len(sent) == 1
