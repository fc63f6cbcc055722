"""No key reaches anything that is stored or printed."""

import json
import sqlite3
import zlib
from base64 import b64encode
from contextlib import closing
from urllib.parse import quote

import fake_service as fake
import pytest
from harness import EXACT, at_most
from hypothesis import given
from hypothesis import strategies as st

from pytest_oloproof.credentials import Secrets, holds_credential, url_secrets
from pytest_oloproof.model.values import excerpt

KEY = "Zq7/Wx+9Kp2Lm4Nv6Rt8Yb1Cd3Fg5Hj0Qa=Ue"
JUDGE_KEY = "Jd8Hs6Gq4Fw2De0Cr9Bt7Ay5Xu3Vi1"
REPORTS = "--junitxml=junit.xml", "--oloproof-markdown=report.md", "--oloproof-save=saved.json"


def assert_no_trace(workspace, *keys):
    """Not even eight characters in a row, in any file or in the store's compressed parts."""
    texts = {path.name: path.read_bytes() for path in workspace.path.rglob("*") if path.is_file()}
    with closing(sqlite3.connect(".oloproof/pytest.sqlite")) as store:
        blobs = store.execute("SELECT data FROM blobs UNION ALL SELECT data FROM details")
        texts["blobs"] = b"".join(zlib.decompress(data) for (data,) in blobs)
    assert b"[redacted]" in texts["blobs"]
    assert {"stdout", "junit.xml", "saved.json", "report.md"} <= texts.keys()
    pieces = {key[at : at + 8].encode() for key in keys for at in range(len(key) - 7)}
    assert [name for name, text in texts.items() if any(map(text.__contains__, pieces))] == []


@pytest.mark.parametrize("options", [("--oloproof-policy=release.yaml",), ("oloproof.yaml", "-n2")])
def test_keys_that_servers_echo_are_hidden(workspace, service, monkeypatch, options):
    monkeypatch.setenv("BOT_PASS", KEY)
    monkeypatch.setenv("GRADER", JUDGE_KEY)
    echoes = {
        "output": {"label": KEY},
        "excerpt": {"label": "x" * 40 + KEY},
        "no field": {"other": "x" * 30 + KEY},
        "error": fake.reply(401, json.dumps({"bad": KEY}).replace("/", r"\/")),
        "long error": fake.reply(400, "x" * 7970 + KEY),
        "encoded": fake.reply(200, f"<a href='?k={quote(KEY, safe='')}'>"),
        "judge error": {"label": "judge error"},
        "judge reasons": {"label": "judge reasons"},
        "judge babbles": {"label": "judge babbles"},
    }
    said = {
        "judge reasons": json.dumps({"reasoning": JUDGE_KEY, "verdict": "fail"}),
        "judge babbles": "x" * 280 + JUDGE_KEY,
    }

    def answer(request):
        if "say" in request.body:
            return echoes[request.body["say"]]
        text = said.get(json.loads(request.body["messages"][-1]["content"])["input"]["say"])
        refusal = fake.reply(401, request.headers["authorization"])
        return {"choices": [{"message": {"content": text}}]} if text else refusal

    service.answer = answer
    http = {"url": service.url, "headers": {"X-Custom": "Bearer ${BOT_PASS}"}}
    judge = {"type": "rubric_judge", "criterion": "kind", "provider": "openai", "model": "m"}
    judge |= {"base_url": service.url, "api_key_env": "GRADER", "rubric_text": "Be kind."}
    cases = [{"id": say, "input": {"say": say}, "expected": {"label": "yes"}} for say in echoes]
    workspace.suite(cases, system={"http": http, "cache": True}, evaluators=[EXACT, judge])
    workspace.policy(at_most(0))

    outcome = workspace.pytest(*options, *REPORTS, "--oloproof-json=report.json", "--showlocals")

    assert outcome.code == 1
    assert service.requests[0].headers["x-custom"] == f"Bearer {KEY}"
    assert_no_trace(workspace, KEY, JUDGE_KEY)


def test_keys_in_an_apps_errors_logs_and_asserts_are_hidden(workspace, monkeypatch):
    monkeypatch.setenv("BOT_API_KEY", KEY)
    test = """
        import logging, os, pytest
        from pytest_oloproof import Case

        def answer(how):
            key = os.environ["BOT_API_KEY"]
            if how == "raise":
                raise ValueError("refused") from OSError(key)
            return {"text": "x" * 300 + key, "key": key}

        @pytest.mark.oloproof(cases=[Case(input="raise"), Case(input="echo")], system=answer)
        def test_bot(output):
            print(output)
            logging.error("%s", output)
            assert output["text"] == "fine"
    """
    workspace.write("test_bot.py", test)

    outcome = workspace.pytest(*REPORTS, "--showlocals", "-o", "junit_logging=all")

    assert outcome.code == 1
    assert_no_trace(workspace, KEY)


@pytest.mark.parametrize(
    "keys",
    [
        {"system": {"http": {"url": "http://127.0.0.1", "headers": {"X-Key": "${TWO_LINES}"}}}},
        {"system": {"http": {"url": "${BOT_API_KEY}"}}},
        {"app": "import os\nraise ValueError(os.environ['BOT_API_KEY'])"},
    ],
)
def test_configuration_errors_hold_no_key(workspace, monkeypatch, keys):
    monkeypatch.setenv("BOT_API_KEY", KEY)
    monkeypatch.setenv("TWO_LINES", f"{KEY}\nmore")
    workspace.suite("p", **keys)

    outcome = workspace.pytest("oloproof.yaml")

    assert outcome.code == 2
    assert KEY[:8] not in outcome.text


@given(st.text('ABCDEF/"\\é+', min_size=16, max_size=40), st.integers(0, 70))
def test_an_excerpt_keeps_no_more_than_a_scrap_of_a_secret(rest, padding):
    secret = f"SECRET{rest}"

    stored = Secrets([secret]).safe_json([excerpt("x" * padding + secret)])

    assert "SECRET" not in stored


def test_ordinary_text_is_left_alone():
    text = "Ask customer-support... or a customer"

    assert Secrets(["short", "the-customer-support-key"]).hidden(text) == text


def test_what_counts_as_a_credential():
    assert url_secrets("https://me:p%40ss@host/?api_key=k&lang=en") == [
        "k",
        "p@ss",
        b64encode(b"me:p@ss").decode(),
    ]
    assert holds_credential("DB_PASSWORD", "x")
    assert holds_credential("HF_TOKEN", "hf_0123456789abcdef")
    assert not holds_credential("MAX_TOKEN", "512")
    assert not holds_credential("MODEL", "a-long-name-of-a-model")
