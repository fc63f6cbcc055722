import datetime
import math
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from pytest_oloproof import (
    Case,
    Contains,
    ExactMatch,
    HitRate,
    JsonSchema,
    Mrr,
    Ndcg,
    Recall,
    Regex,
)
from pytest_oloproof.datasets.cell import Cell
from pytest_oloproof.deciding import rebuild_evaluator
from pytest_oloproof.errors import ConfigError
from pytest_oloproof.evaluators.judging import judge
from pytest_oloproof.evaluators.source import source_digest
from pytest_oloproof.model.run import Execution
from pytest_oloproof.model.values import digest, plain
from pytest_oloproof.registry import BUILT_IN

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def judged(evaluator, output, expected=None):
    return judge(evaluator, Case(id="c", expected=expected), Execution(output))


@pytest.mark.parametrize(
    ("options", "output", "expected", "passed"),
    [
        ({}, " a\n", "a", True),
        ({"strip": False}, " a", "a", False),
        ({}, "Straße", "STRASSE", False),
        ({"casefold": True}, "Straße", "STRASSE", True),
        ({}, True, 1, False),
        ({}, [{"a": 0}], [{"a": False}], False),
        ({}, 1.0, 1, True),
        ({}, "1", 1, False),
        ({}, 3, Cell("3"), True),
        ({}, Cell("true"), True, True),
        ({}, 7, Cell("007"), False),
        ({}, ["2027-01-02"], (datetime.date(2027, 1, 2),), True),
        ({"field": "a.0.b"}, {"a": [{"b": "x"}]}, "x", True),
        ({"field": "a"}, {"a": None}, {"a": None}, True),
        ({"field": "a"}, {}, {"a": None}, False),
        ({"field": "a", "expected_field": "b"}, {"a": 1}, {"a": 2, "b": 1}, True),
        ({"field": "a", "expected_field": None}, {"a": {"a": 1}}, {"a": 1}, True),
    ],
)
def test_exact_match(options, output, expected, passed):
    assert judged(ExactMatch(**options), output, expected).passed is passed


@pytest.mark.parametrize(
    ("evaluator", "output", "expected", "passed"),
    [
        (Contains(), "in 14 days", "14 days", True),
        (Contains(), "In 14 Days", "14 days", False),
        (Contains(casefold=True), "In 14 Days", ["in", "days"], True),
        (Contains(), "in 14 days", ["14", "weeks"], False),
        (Contains(), {"yes": "no"}, "yes", False),
        (Contains(), None, "null", False),
        (Regex(pattern=r"\d{3}"), "a123", None, True),
        (Regex(pattern=r"\d{3}", pass_if="no_match"), {"a": ["x", "a123"]}, None, False),
        (Regex(pattern="x", pass_if="no_match", field="a"), {"a": None}, None, False),
        (Regex(pattern="x", pass_if="no_match", field="a"), {"b": "y"}, None, False),
        (JsonSchema(schema={"required": ["a"]}), {"a": 1}, None, True),
        (JsonSchema(schema={"required": ["a"]}), {"b": 1}, None, False),
    ],
)
def test_text_and_schema_evaluators(evaluator, output, expected, passed):
    judgment = judged(evaluator, output, expected)
    assert judgment.passed is passed
    assert bool(judgment.explanation) is not passed


@pytest.mark.parametrize("empty", ["", [], None, "  ", [""], {"answer": ""}])
def test_contains_nothing_is_no_expectation(empty):
    assert Contains(field="answer").lacks_expected(Case(expected=empty))


@pytest.mark.parametrize(
    ("evaluator", "value"),
    [
        (HitRate(k=1), 0),
        (HitRate(k=2), 1),
        (Recall(k=3), 0.5),
        (Recall(), 1),
        (Mrr(), 0.5),
        (Ndcg(k=4), (1 / math.log2(3) + 1 / math.log2(5)) / (1 + 1 / math.log2(3))),
    ],
)
def test_rankings(evaluator, value):
    retrieved = ["x", {"doc_id": "a"}, "a", 7]
    assert judged(evaluator, retrieved, ["a", "7"]).value == pytest.approx(value)


def test_graded_relevance_and_an_output_that_is_no_list():
    ideal = 3 + 1 / math.log2(3)
    score = judged(Ndcg(), ["b", "a"], {"a": 3, "b": 1, "c": 0}).score
    assert score == pytest.approx((1 + 3 / math.log2(3)) / ideal)
    assert judged(Recall(), "a", ["a"]).score == 0
    assert HitRate(k=2).default_criterion() == "hit_rate_at_2"


def test_a_schema_in_a_file_is_part_of_the_definition(tmp_path):
    (tmp_path / "s.json").write_text('{"$defs": {"n": {"type": "integer"}}, "$ref": "#/$defs/n"}')
    evaluator = JsonSchema(schema="s.json").bound("valid", tmp_path)
    (tmp_path / "s.json").unlink()
    again = rebuild_evaluator(evaluator.as_criterion(), tmp_path, BUILT_IN)
    assert [judged(again, each).passed for each in (1, "1")] == [True, False]


@pytest.mark.parametrize("schema", [{"$ref": "http://127.0.0.1:9/s.json"}, {"type": "integre"}])
def test_a_bad_schema_is_refused_at_once(schema, tmp_path):
    with pytest.raises(ConfigError):
        JsonSchema(schema=schema).bound("valid", tmp_path)


def test_outputs_become_json():
    @dataclass
    class Inner:
        day: datetime.date

    class Outer(BaseModel):
        tags: set[int]
        score: float

    value = Inner(datetime.date(2027, 1, 2)), Outer(tags={2, 1}, score=math.nan), {1: b"x"}
    assert plain(value) == [{"day": "2027-01-02"}, {"tags": [1, 2], "score": None}, {"1": "x"}]


def test_a_functions_digest_follows_its_code_alone():
    def first():
        def check(output):
            return output == "a"

        return check

    def commented():
        @pytest.mark.parametrize("output", [1, 2])
        def check(output):
            # only a comment
            return output == "a"

        return check

    def changed():
        def check(output):
            return output == "b"

        return check

    assert source_digest(first()) == source_digest(commented()) != source_digest(changed())


@given(JSON, JSON)
def test_exact_match_is_equality_of_json(output, expected):
    judgment = judged(ExactMatch(strip=False, field="v"), {"v": output}, {"v": expected})
    if digest(output) == digest(expected):
        assert judgment.passed
    elif output != expected:
        assert judgment.passed is False


@given(st.lists(st.integers(0, 9), max_size=12), st.sets(st.integers(0, 9), min_size=1))
def test_a_relevant_id_at_the_top_never_lowers_a_ranking_score(retrieved, relevant):
    best = min(relevant)
    better = [best, *(each for each in retrieved if each != best)]
    for evaluator in (HitRate(k=3), Recall(k=3), Mrr(k=3), Ndcg(k=3)):
        before, after = (
            judged(evaluator, each, list(relevant)).value for each in (retrieved, better)
        )
        assert 0 <= before <= after + 1e-12 <= 1 + 1e-9
