"""What to do next about a rule that did not pass, and what else a reader should know."""

from collections.abc import Iterator

from pytest_oloproof.errors import listing
from pytest_oloproof.gate.agreement import Agreement
from pytest_oloproof.gate.pairing import Pairing
from pytest_oloproof.gate.planning import Outlook, outlook
from pytest_oloproof.gate.rules import Decision, failures
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.report.numbers import Scale
from pytest_oloproof.results import SuiteRun

_BROKEN_TRUTH = "The ground truth fails to run:"


def advice(decision: Decision, verdict: Verdict) -> str:
    if decision.state == "PASS":
        return ""
    found, reason = decision.estimate, decision.reasons[0]
    missing, pending = found.counts.missing, found.counts.pending
    run = "RUN" if "+" in verdict.run.id else verdict.run.id
    inspect, review = f"`pytest-oloproof inspect {run} --failures`", f"pytest-oloproof review {run}"
    study = verdict.studies[found.suite]
    if decision.state == "FAIL":
        counted = decision.rule.kind == "observed_count"
        return f"Fix the {f'{failures(found)[0]:,} ' * counted}cases that missed: see {inspect}."
    if len(study.unanswered()) and reason != "no_baseline":
        return "Run every case: those that did not run count as missing."
    if study.suite.stopped_after is not None and decision.state == "INSUFFICIENT_EVIDENCE":
        return "The run stopped before this rule was decided; run again to decide it."
    if ahead := outlook(decision, verdict.policy.min_clusters):
        lost = f" {missing:,} missing values count against it: see {inspect}." if missing else ""
        return outlook_text(ahead) + lost
    return {
        "no_observations": f"No case gave evidence: see why with {inspect}.",
        "no_baseline": "Give a run to compare with: `--oloproof-baseline FILE`.",
        "missingness_exceeds_policy": f"{missing:,} values are missing: see why with {inspect}.",
        "missing_could_change_outcome": f"{missing:,} values are missing: see why with {inspect}.",
        "policy_requires_review": "The policy leaves this rule to a person.",
        "unsupported_dependence_structure": "The policy's method cannot model these cases; "
        "remove `cluster_method` or `difference_method` to use the default.",
        "approximate_method_not_permitted": "Set `cluster_weighting: group` in the policy for an "
        "exact interval in which each group counts once, or else accept an approximate one with "
        "`allow_approximate_methods: true`.",
        "missingness_unbounded": f"Fix the {missing:,} missing values, or say how many may be "
        "left out with `max_missing_fraction` on the rule.",
        "evaluator_not_validated": f"Check the judge against people: `{review} --sample 60`.",
        "pending_review": f"Rate the {pending:,} cases that await review: `{review}`.",
    }.get(reason, "Add more cases.")


def outlook_text(ahead: Outlook) -> str:
    if ahead.more is None:
        return f"More {ahead.unit} would hardly decide this; improve the system or the rule."
    unit = ahead.unit.removesuffix("s") if ahead.more == 1 else ahead.unit
    more = f"about {ahead.more:,} more {unit}"
    if ahead.wrong_side:
        return f"The estimate is on the wrong side: at this rate, {more} would make it FAIL."
    return f"At this rate, {more} would decide it."


def pairing_text(pairing: Pairing) -> str | None:
    left_out = [
        f"{len(ids):,} {what} ({listing(ids, most=3)})"
        for ids, what in (
            (pairing.only_candidate, "new"),
            (pairing.only_baseline, "only in the baseline"),
            (pairing.changed, "changed"),
        )
        if ids
    ]
    return f"Left out of the comparison: {'; '.join(left_out)}." if left_out else None


def agreement_text(measured: Agreement) -> str:
    if not measured.rated:
        return f"The judge {measured.criterion} has not been checked against people."
    bounds = Scale().bounds
    return (
        f"The judge {measured.criterion} agrees with people on {measured.agreed:,} of "
        f"{measured.rated:,} {bounds(measured.overall)}. It fails {measured.false_fails:,} of "
        f"{measured.rated_good:,} rated Good (agreement {bounds(measured.on_good)}) and passes "
        f"{measured.false_passes:,} of {measured.rated_bad:,} rated Bad (agreement "
        f"{bounds(measured.on_bad)}): {'validated' if measured.validated else 'not validated'}."
    )


def remarks(verdict: Verdict) -> Iterator[str]:
    """Sentences on the run as a whole."""
    yield from map(agreement_text, verdict.agreements)
    yield from filter(None, map(pairing_text, verdict.pairings))
    for name, study in verdict.studies.items():
        yield from _suite_remarks(study.suite)
        compared = {found.metric.name for found in verdict.differences if found.suite == name}
        if study.baseline and (
            apart := [c.name for c in study.suite.criteria if c.name not in compared]
        ):
            yield f"Not compared, since the baseline was judged otherwise: {listing(apart)}."
    yield from verdict.run.notes


def problems(verdict: Verdict) -> list[str]:
    """Why the release is blocked, apart from its rules."""
    gaps = [f"Partial run: {' '.join(verdict.gaps)}"] if verdict.gaps else []
    return [*gaps, *filter(None, [verdict.session_problem])]


def _suite_remarks(suite: SuiteRun) -> Iterator[str]:
    if suite.stopped_after is not None:
        saved = (len(suite.cases) - suite.stopped_after) * suite.replicates
        yield (
            f"{suite.name} stopped early, after {suite.stopped_after:,} of {len(suite.cases):,} "
            f"cases, which saved {saved:,} calls."
        )
    errors = [result for result in suite.results if result.execution.error is not None]
    if errors:
        first = (errors[0].execution.error or "").partition("\n")[0][:200]
        failed = f"{len(errors):,} of {suite.name}'s calls failed"
        yield f"{failed}. The first, {errors[0].case_id}: {first}"
    unsettled = [
        (result.case_id, name, judgment)
        for result in suite.results
        if result.execution.error is None
        for name, judgment in result.judgments.items()
        if judgment.status != "observed"
    ]
    if lost := [each for each in unsettled if each[2].status == "missing"]:
        case_id, name, judgment = lost[0]
        first = judgment.explanation.partition("\n")[0][:200]
        yield f"{len(lost):,} judgments are missing. The first, {name} on {case_id}: {first}"
    if broken := [id_ for id_, _, each in unsettled if each.explanation.startswith(_BROKEN_TRUTH)]:
        yield f"The data set is at fault: the ground truth fails to run for {listing(broken)}."
