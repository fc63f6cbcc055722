"""The real scorers of other libraries. They are heavy, so `tox -e scorers` installs them apart."""

import os
from importlib.util import find_spec

import pytest
from fake_models import Say, serving_models

from pytest_oloproof.store.saved import load_saved

SUITE = """
import pytest
from pytest_oloproof import Case, evaluator
{imports}

{evaluators}

CASES = [Case(id=text, input=text, expected="Paris") for text in ("Paris", "Parks")]

@pytest.mark.oloproof(system=lambda text: text)
@pytest.mark.parametrize("case", CASES)
def test_capital(case, {names}):
    pass
"""


@pytest.fixture
def grade(workspace, monkeypatch):
    """Runs evaluators of one line each, and gives their judgments of a right and a wrong answer."""
    for name in ("DEEPEVAL_TELEMETRY_OPT_OUT", "RAGAS_DO_NOT_TRACK"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def grade(library, imports, **lines):
        if not find_spec(library) and not os.environ.get("OLOPROOF_TEST_REQUIRE_SCORERS"):
            pytest.skip(f"needs {library}")
        evaluators = "\n".join(f"{name} = evaluator({line})" for name, line in lines.items())
        source = SUITE.format(imports=imports, evaluators=evaluators, names=", ".join(lines))
        workspace.write("test_capital.py", source)
        workspace.pytest("--oloproof-save=run.json", timeout=300)
        [suite] = load_saved(workspace.path / "run.json").suites
        results = sorted(suite.results, key=lambda result: result.case_id)
        return {name: [result.judgments[name] for result in results] for name in lines}

    return grade


def outcomes(judgments):
    return [(each.passed, each.score) for each in judgments]


PASS_AND_MISS = [(True, None), (False, None)]


def test_autoevals(grade):
    def say(request):
        choice = "D" if "Parks" in request.body["messages"][-1]["content"] else "C"
        return Say(tool_calls=[("select_choice", {"choice": choice, "reasons": "Compared."})])

    with serving_models() as server:
        server.say = say
        judged = grade(
            "autoevals",
            "from autoevals import ExactMatch, Factuality, Levenshtein\n"
            "from openai import OpenAI\n"
            f"client = OpenAI(base_url='{server.url}/v1', api_key='k')",
            close="lambda case, output: Levenshtein()(output, case.expected), range=(0, 1)",
            same="lambda case, output: ExactMatch()(output, case.expected)",
            factual="lambda case, output: "
            "Factuality(client=client, model='m')(output, case.expected, input=case.input)",
        )
    assert outcomes(judged["close"]) == [(None, 1), (None, 0.8)]
    assert outcomes(judged["same"]) == outcomes(judged["factual"]) == PASS_AND_MISS
    assert judged["factual"][1].explanation == "Compared."


def test_ragas(grade):
    judged = grade(
        "ragas",
        "from ragas.metrics import MetricResult\nfrom ragas.metrics.collections import ExactMatch",
        same="lambda case, output: ExactMatch().ascore(case.expected, output), range=(0, 1)",
        discrete="lambda output: MetricResult('pass' if output == 'Paris' else 'fail', 'Read.')",
    )
    assert outcomes(judged["same"]) == [(None, 1), (None, 0)]
    assert outcomes(judged["discrete"]) == PASS_AND_MISS


def test_deepeval(grade):
    test = "LLMTestCase(input=case.input, actual_output=output, expected_output=case.expected)"
    judged = grade(
        "deepeval",
        "from deepeval import assert_test, evaluate\n"
        "from deepeval.metrics import ExactMatchMetric\n"
        "from deepeval.test_case import LLMTestCase",
        measured=f"lambda case, output: ExactMatchMetric().measure({test}), range=(0, 1)",
        both=f"lambda case, output: evaluate([{test}], [ExactMatchMetric()]), range=(0, 1)",
        asserted=f"lambda case, output: assert_test({test}, [ExactMatchMetric()]) or True",
    )
    assert outcomes(judged["measured"]) == [(None, 1), (None, 0)]
    assert outcomes(judged["both"]) == [(True, 1), (False, 0)]
    assert "different" in judged["both"][1].explanation
    assert outcomes(judged["asserted"]) == PASS_AND_MISS


def test_pydantic_evals(grade):
    judged = grade(
        "pydantic_evals",
        "from types import SimpleNamespace as Context\n"
        "from pydantic_evals.evaluators import Contains, EvaluationReason",
        holds="lambda case, output: Contains(case.expected).evaluate(Context(output=output))",
        named="lambda output: {'ok': EvaluationReason(output == 'Paris'), 'size': 5, 'is': 'city'}"
        ", range=(0, 9)",
    )
    assert outcomes(judged["holds"]) == PASS_AND_MISS
    assert "does not contain" in judged["holds"][1].explanation
    assert outcomes(judged["named"]) == [(True, 5), (False, 5)]
