"""Retries against a real server. Pauses move a clock of the test's own, so nothing waits."""

import fake_service as fake
import pytest

from pytest_oloproof.calls.failures import Unreadable, format_error
from pytest_oloproof.calls.http import Endpoint
from pytest_oloproof.calls.retry import Retries
from pytest_oloproof.errors import CallFailed, RunStopped, TransientFailure


class Caller:
    def __init__(self, service, path="/v1/chat/completions"):
        self.retries, self.now = Retries(), 0
        self.endpoint = Endpoint(service.url + path, {}, 10)

    def pause(self, seconds):
        self.now += seconds

    def call(self):
        return self.retries.run(lambda: self.endpoint.send({"messages": []}), self.pause)


def gemini_limit(quota_id, delay="60s"):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": delay}]
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}
    return {"error": error | {"message": "You exceeded your current quota"}}


def refusal(status, message="", headers=None, **fields):
    return fake.json_reply(status, {"error": {"message": message, **fields}}, **headers or {})


PER_MINUTE = gemini_limit("GenerateRequestsPerMinutePerProjectPerModel")


@pytest.mark.parametrize(
    ("limited", "requests"),
    [
        (fake.json_reply(429, PER_MINUTE), [2]),
        (fake.json_reply(429, [PER_MINUTE]), [2]),
        (fake.reply(429, retry_after_ms="60000", Retry_After="1"), [2]),
        (fake.reply(429, Retry_After="60"), [2]),
        (refusal(402, headers={"Retry_After": "60"}), [2]),
        (fake.reply(429, Retry_After="1"), range(8, 16)),
        (fake.reply(429, Retry_After="nan"), range(8, 16)),
        (fake.reply(429), range(8, 16)),
    ],
)
def test_a_limit_that_lasts_a_minute_is_waited_out(service, limited, requests):
    caller = Caller(service)
    service.answer = lambda _: limited if caller.now < 60 else {}

    assert caller.call().status == 200
    assert len(service.requests) in requests
    assert caller.now < 85


@pytest.mark.parametrize(
    "spent",
    [
        refusal(429, "Check your plan", type="insufficient_quota"),
        refusal(429, code="project_spend_limit_exceeded"),
        refusal(400, "Your credit balance is too low to access the Anthropic API."),
        refusal(400, "You have reached your specified workspace API usage limits."),
        refusal(402, "Insufficient credits"),
        fake.json_reply(429, gemini_limit("GenerateRequestsPerDayPerProjectPerModel-FreeTier")),
        fake.reply(429, x_should_retry="false"),
    ],
)
def test_a_spent_quota_stops_at_once(service, spent):
    service.answer = lambda _: spent

    with pytest.raises(RunStopped, match=r"quota is spent\. HTTP 4"):
        Caller(service).call()

    assert len(service.requests) == 1


@pytest.mark.parametrize(
    ("path", "failure", "requests"),
    [
        ("/v1/chat/completions", fake.reply(500, x_should_retry="false"), 1),
        ("/v1/chat/completions", fake.reply(400, x_should_retry="false"), 1),
        ("/v1/chat/completions", fake.reply(400, x_should_retry="true"), 6),
        ("/v1/chat/completions", refusal(429, "Request too large for gpt-4o"), 1),
        ("/v1/chat/completions", fake.reply(429, Retry_After="3600"), 1),
        ("/v1/chat/completions", fake.reply(409), 6),
        ("/orders", fake.reply(409), 1),
        ("/orders", fake.reply(402), 1),
    ],
)
def test_other_refusals_fail_the_one_case(service, path, failure, requests):
    service.answer = lambda _: failure

    with pytest.raises(CallFailed):
        Caller(service, path).call()

    assert len(service.requests) == requests


def attempts_of(caller, service):
    with pytest.raises(CallFailed) as caught:
        caller.call()
    return len(service.take()), format_error(caught.value)


def test_a_server_that_is_down_fails_fast_until_it_answers_again(service):
    caller, down = Caller(service), fake.reply(503, "x" * 10_000)
    service.answer = lambda _: down

    tried = [attempts_of(caller, service) for _ in range(20)]

    assert [count for count, _ in tried] == [6] * 16 + [1] * 4
    assert tried[0][1].endswith("x… (after 6 attempts)")
    assert tried[-1][1].endswith("(after 1 attempt)")
    assert caller.now < 16 * 12
    service.answer = lambda _: {}
    caller.call()
    service.take()
    service.answer = lambda _: down
    assert attempts_of(caller, service)[0] == 6


def test_a_limit_that_never_lifts_is_waited_for_once(service):
    caller = Caller(service)
    service.answer = lambda _: fake.reply(429)

    tried = [attempts_of(caller, service)[0] for _ in range(5)]

    assert tried[1:] == [1] * 4
    assert 120 <= caller.now <= 144


def failing(*failures):
    left = list(failures)

    def attempt():
        if left:
            raise left.pop(0)
        return "answer"

    return attempt


def test_an_unreadable_reply_has_one_more_try_whatever_came_before():
    outage, pauses = [TransientFailure("HTTP 502")] * 5, []

    assert Retries().run(failing(*outage, Unreadable("hm")), pauses.append) == "answer"
    with pytest.raises(CallFailed, match=r"^eh \(after 7 attempts\)$"):
        Retries().run(failing(Unreadable("hm"), *outage, Unreadable("eh")), pauses.append)


def test_a_stop_during_a_pause_and_a_final_error_both_end_the_retries():
    def stop(_):
        raise RunStopped("Stopped.")

    with pytest.raises(RunStopped):
        Retries().run(failing(TransientFailure("HTTP 502")), stop)
    with pytest.raises(KeyError):
        Retries().run(failing(TransientFailure("HTTP 502"), KeyError()), lambda _: None)
