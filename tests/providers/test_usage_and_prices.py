"""Every spelling of usage counts each token once, and a price covers only its own model."""

import pytest

from pytest_oloproof.model.trace import Usage
from pytest_oloproof.providers.pricing import Price, cost_of
from pytest_oloproof.providers.usage import usage_in

CACHED = {"cache_read_input_tokens": 100_000, "cache_creation_input_tokens": 50}
GEMINI = {"promptTokenCount": 10, "candidatesTokenCount": 5, "thoughtsTokenCount": 30}


@pytest.mark.parametrize(
    ("reply", "counted"),
    [
        ({"usage": {"prompt_tokens": 10, "completion_tokens": 5}}, (10, 5, None)),
        (
            {"usage": {"prompt_tokens": 9, "completion_tokens": 5, "total_tokens": 50}},
            (9, 41, None),
        ),
        ({"usage": {"input_tokens": 100, "output_tokens": 5} | CACHED}, (100_150, 5, None)),
        (
            {"usage": {"prompt_tokens": 100_150, "completion_tokens": 5} | CACHED},
            (100_150, 5, None),
        ),
        ({"usage": {"prompt_tokens": 10, "cost": 0.25}}, (10, 0, 0.25)),
        ({"usage": {"cost_usd": 2}}, (0, 0, 2.0)),
        ({"usage": {"total_tokens": 12}}, (12, 0, None)),
        ({"usage_metadata": {"input_tokens": 10, "output_tokens": 5}}, (10, 5, None)),
        ({"usageMetadata": GEMINI | {"totalTokenCount": 45}}, (10, 35, None)),
        ({"usageMetadata": GEMINI | {"toolUsePromptTokenCount": 7}}, (17, 35, None)),
        ({"usage": {"inputTokens": 10, "outputTokens": 5}}, (10, 5, None)),
    ],
)
def test_usage_is_counted_once(reply, counted):
    usage = usage_in(reply)

    assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == counted


@pytest.mark.parametrize(
    "usage",
    [None, "high", {"cost": 30, "kwh": 120}, {"input_tokens": True}, {"cost_usd": float("inf")}],
)
def test_what_is_not_a_count_is_no_usage(usage):
    assert usage_in({"usage": usage}) is None


PRICES = [
    Price(model=name, input_per_mtok=dollars, output_per_mtok=0)
    for name, dollars in [("model-5", 1), ("model-5-mini", 2), ("model-5-2024-05-13", 3)]
]


@pytest.mark.parametrize(
    ("answered_as", "requested", "cost"),
    [
        ("model-5", None, 1),
        ("model-5-2025-01-31", None, 1),
        ("model-5-20250131", None, 1),
        ("model-5@20250131", None, 1),
        ("model-5-2411", None, 1),
        ("model-5-mini-2025-01-31", None, 2),
        ("model-5-2024-05-13", "model-5", 3),
        ("/weights/q4.gguf", "model-5", 1),
        ("model-5-2", None, None),
        ("model-5-20b", None, None),
        ("model-5-2-20250131", None, None),
        (None, None, None),
    ],
)
def test_a_price_covers_its_model_and_its_dated_names(answered_as, requested, cost):
    assert cost_of(Usage(model=answered_as, input_tokens=10**6), PRICES, requested) == cost


def test_a_reported_cost_wins_and_a_lone_price_covers_an_unnamed_model():
    assert cost_of(Usage(model="model-5", input_tokens=10**6, cost_usd=0), PRICES) == 0
    assert cost_of(Usage(input_tokens=10**6), PRICES[:1]) == 1
