"""What to do next about a rule that did not pass, and what else a reader should know."""

from collections import Counter
from collections.abc import Iterator

from pytest_oloproof.errors import listing, tallies
from pytest_oloproof.gate.agreement import Agreement
from pytest_oloproof.gate.analysis import SuiteAnalysis
from pytest_oloproof.gate.metrics.function import FunctionMetric
from pytest_oloproof.gate.metrics.rates import flaky_cases
from pytest_oloproof.gate.pairing import Pairing
from pytest_oloproof.gate.rules import Decision, failures
from pytest_oloproof.gate.sample_size import SampleSize, needed_sample_size
from pytest_oloproof.gate.scale import Scale
from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.model.run import SuiteRun
from pytest_oloproof.report import judges
from pytest_oloproof.report.changes import has_same_outputs
from pytest_oloproof.report.phrases import command_text, count_of

UNSAVED = "merged.json"  # what commands call shards that were merged in memory alone

_SMALL_SUITE = 200  # cases or groups
_BY_REASON = {
    "metric_unavailable": "The class of this metric is not loaded here. Only pytest loads a "
    "conftest.py, so decide the rule there, or move the class to an installed plugin.",
    "no_baseline": "Name a run to compare with: `--oloproof-baseline FILE` for pytest, or "
    "`--baseline FILE` for `gate`.",
    "policy_requires_review": "The policy asks for a person to decide this rule. Read its figures, "
    "and release by hand if they are good enough.",
    "unsupported_dependence_structure": "Remove `cluster_method` or `difference_method` from the "
    "policy: the default method allows for groups and replicates.",
    "value_undefined": "Add cases that give the metric a value, or remove the rule.",
}
# What to say where a criterion fails on every case, by the commonest fault of its judgments.
_BY_FAULT = {
    "no_field": "found no `{field}` in any output. Check its `field`.",
    "json_text": "missed every case, and the outputs are JSON as text. Set `parse: json`.",
    "answer_list": "missed every case, and `expected` is a list. If it lists accepted answers, "
    "set `any_of: true`.",
    "no_trace": "saw no model request in any call. Set `field` to where the output holds the "
    "messages or tool calls.",
}
_HOW_TO_REPORT = {
    "steps": "steps are counted from a call's model requests, and none was seen.",
    **{
        field: f"have the system report `{field}`, with `report_usage`."
        for field in ("input_tokens", "output_tokens", "cost_usd")
    },
}


def advice(decision: Decision, verdict: Verdict) -> str:
    if decision.state == "PASS":
        return ""
    rule, found, reason = decision.rule, decision.estimate, decision.reasons[0]
    analysis = verdict.analysis_behind(decision)
    if decision.state == "FAIL":
        return _after_failing(decision, verdict)
    if reason in _BY_REASON:
        return _BY_REASON[reason]
    if reason == "approximate_method_not_permitted":
        largest = max(map(len, analysis.suite.units().values()))
        return (
            "Add one line to the policy: `cluster_weighting: group` counts each group once, and "
            f"`max_group_size: {largest}` counts each case once, if no group can ever be larger."
        )
    if reason == "score_out_of_range":
        stray = analysis.score_out_of_range(rule, found.metric)
        return f"Widen the declared range, or fix what gave this score: {stray}."
    if "evaluator_not_validated" in decision.reasons:
        return judges.how_to_validate(decision, verdict)
    if len(analysis.unanswered()):
        return "Run every case: those that did not run count as missing."
    if reason == "pending_review":
        seen = decision.observation
        waiting = count_of(seen.pending if seen else found.counts.pending, "answer")
        if rule.needs_baseline and not found.values.counts().pending:
            return f"Review the baseline: it has {waiting} that a person must rate."
        return f"Rate the {waiting} that a person must judge: {command_text(verdict, 'review')}."
    if analysis.suite.stopped_after is not None and reason != "missingness_exceeds_policy":
        return "The run stopped early, before this rule was decided; run again to decide it."
    lost = _about_missing(decision, verdict)
    if rule.is_observed and reason != "no_observations":
        return lost or "Run every case here and in the baseline: one side lacks some values."
    if reason == "missingness_unbounded":
        allow = "To accept a share of missing values, set `max_missing_fraction` on the rule."
        return f"{lost} {allow}".strip()
    if found.metric.is_pass_fail and (rule.min == 1 or rule.max == 0):
        return "No sample can prove a perfect rate; use `kind: observed_count` to allow no failure."
    if ahead := needed_sample_size(decision, verdict.policy.min_clusters):
        copies = "" if found.values.repeats is None else "Add new inputs: repeats count once."
        is_corrected = found.basis in ("sample", "carried_over")
        outlook = (
            judges.outlook_text(ahead, decision, verdict) if is_corrected else outlook_text(ahead)
        )
        unpaired = _about_unpaired(analysis) if rule.needs_baseline else ""
        is_out_of_reach = ahead.have < _SMALL_SUITE or reason == "interval_unavailable"
        instead = _suggest_observed(decision) if is_out_of_reach else ""
        return " ".join(filter(None, [unpaired or outlook, copies, lost, instead]))
    if reason == "interval_unavailable" and found.interval.method == "none":
        instead = _suggest_observed(decision)
        return f"`{found.metric.name}` has no interval on these cases. {instead} {lost}".strip()
    if reason == "no_observations" and not lost:
        return "No case counts towards this metric; add some, or remove the rule."
    return lost or "Add more cases."


def _about_unpaired(analysis: SuiteAnalysis) -> str:
    """More cases do not help a comparison until the baseline has them too."""
    pairing = analysis.pairing
    if not pairing or not (count := len(pairing.only_candidate) + len(pairing.changed)):
        return ""
    return (
        f"The comparison leaves out {count_of(count, 'new or edited case')}. Save a new baseline "
        "from the old system on today's cases, with `--oloproof-save FILE`."
    )


def _suggest_observed(decision: Decision) -> str:
    kind = "observed_regressions" if decision.rule.compares else "observed_value"
    return f"To gate on these cases alone, use `kind: {kind}`."


def outlook_text(ahead: SampleSize) -> str:
    side = judges.outlook_opening(ahead)
    if ahead.more is None:
        return f"{side}, not even a million {ahead.unit} would make it PASS."
    more = count_of(ahead.more, f"more {ahead.unit.removesuffix('s')}")
    effect = "make it FAIL" if ahead.wrong_side else "decide it"
    return f"{side}, about {more} would {effect}."


def _after_failing(decision: Decision, verdict: Verdict) -> str:
    rule, found = decision.rule, decision.estimate
    metric, lower, seen = found.metric, found.interval.lower or 0, decision.observation
    too_high = lower > 0 if rule.kind == "equivalence" else rule.wants_less
    if seen and rule.max is not None:  # it may have a `min` too
        too_high = seen.lowest > rule.max

    def inspect_case(case_id: str) -> str:
        suite = [f"--suite={found.suite}"] if len(verdict.analyses) > 1 else []
        suite += [] if found.system is None else [f"--system={found.system}"]
        return command_text(verdict, "inspect", f"--case={case_id}", *suite)

    def inspect_worst(*, highest: bool) -> str:
        return inspect_case(verdict.analysis_behind(decision).worst_case(found, highest=highest))

    # `--failures` lists what criteria missed, so it has nothing on a metric that rests on none.
    misses = metric.criteria and f"see {command_text(verdict, 'inspect', '--failures')}"
    if rule.kind == "observed_count":
        count = count_of(failures(found)[0], "group" if metric.by_group else "case")
        where = misses or f"start with {inspect_worst(highest=False)}"
        return f"Fix the {count} that missed: {where}."
    if seen and decision.reasons == ("observed_broken_exceed_limit",):
        accept = " If the change is intended, save a new baseline." * rule.needs_baseline
        return f"Fix what broke: {misses or f'start with {inspect_case(seen.broken[0])}'}.{accept}"
    has_case_values = metric.kind != "set" and not metric.by_group
    has_case_values &= metric.is_paired or not rule.compares
    if has_case_values and (rule.compares or too_high or not (misses and metric.is_pass_fail)):
        return (
            f"Start with the case that counts most against it: {inspect_worst(highest=too_high)}."
        )
    if misses and not too_high:
        return f"Fix the cases that missed: {misses}."
    return (
        f"`{metric.name}` is {'higher' if too_high else 'lower'} than the rule allows, and no one "
        "case decides it. Improve the system, or change the rule if it asks for too much."
    )


def _about_missing(decision: Decision, verdict: Verdict) -> str:
    found, rival = decision.estimate, decision.rule.against
    if not (missing := found.counts.missing):
        return ""
    lost = f"{count_of(missing, 'value')} {'is' if missing == 1 else 'are'} missing"
    if isinstance(found.metric, FunctionMetric) and found.metric.wanted:
        return (
            f"Only pytest calls `{found.metric.callable}`, and it stored no value for this set of "
            "outputs. Run pytest on the whole suite, without shards, with this policy and baseline."
        )
    if not found.values.counts().missing:
        if rival:
            return f"{lost} for `{rival}`: see {command_text(verdict, 'inspect', '--failures')}."
        return f"{lost} in the baseline: save a new one with `--oloproof-save FILE`."
    results = verdict.analysis_of(found).suite.results
    if found.metric.reported_field and all(each.execution.error is None for each in results):
        field = found.metric.reported_field
        return f"{lost}: " + _HOW_TO_REPORT.get(field, f"have the system report `{field}`.")
    if not found.metric.criteria and not any(each.execution.error for each in results):
        return f"{lost}: `{found.metric.name}` found no value in those outputs."
    return f"{lost}: see why with {command_text(verdict, 'inspect', '--failures')}."


def pairing_text(pairing: Pairing) -> str | None:
    left_out = tallies(
        (pairing.only_candidate, "new"),
        (pairing.only_baseline, "only in the baseline"),
        (pairing.changed, "changed"),
    )
    sentences = [f"Left out of the comparison: {'; '.join(left_out)}."] if left_out else []
    if unrun := len(pairing.unanswered):
        sentences.append(
            f"The baseline is partial: it has no result for {count_of(unrun, 'case')}."
        )
    owner = "" if pairing.system is None or not sentences else f"For {pairing.system}: "
    return owner + " ".join(sentences) or None


def agreement_text(judge: Agreement) -> str:
    if not judge.rated:
        return f"The judge {judge.criterion} has not been checked against people."
    bounds = Scale().bounds
    return (
        f"The judge {judge.criterion} agrees with people on {judge.agreed:,} of "
        f"{judge.rated:,} {bounds(judge.overall)}. It fails {judge.false_fails:,} of "
        f"{judge.rated_good:,} rated Good (agreement {bounds(judge.on_good)}) and passes "
        f"{judge.false_passes:,} of {judge.rated_bad:,} rated Bad (agreement "
        f"{bounds(judge.on_bad)})."
    )


def remarks(verdict: Verdict) -> Iterator[str]:
    """Sentences on the run as a whole."""
    sentences = [
        *judges.explain_corrections(verdict),
        *map(agreement_text, verdict.agreements),
        *map(pairing_text, verdict.pairings),
    ]
    for analysis in verdict.analyses:
        sentences += _result_remarks(analysis.suite)
        sentences += _analysis_remarks(analysis)
    yield from filter(None, dict.fromkeys(sentences))  # several systems may share a sentence
    if verdict.saved_as is UNSAVED and any(each.state != "PASS" for each in verdict.decisions):
        yield f"To look into these shards as one run, add `--save {UNSAVED}` to this command."
    yield from verdict.run.notes


def problems(verdict: Verdict) -> list[str]:
    """Why the release is blocked, apart from its rules."""
    gaps = [f"Partial run: {' '.join(verdict.gaps)}"] if verdict.gaps else []
    return [*gaps, *filter(None, [verdict.session_problem])]


def _analysis_remarks(analysis: SuiteAnalysis) -> Iterator[str]:
    name, suite = analysis.suite.title, analysis.suite
    if labels := analysis.table.repeat_labels:
        copies = [case.id for case in suite.cases if case.unit in labels]
        merged = count_of(len(set(labels.values())), "piece")
        yield (
            f"{len(copies):,} cases of {suite.name} repeat an input or a whole group "
            f"({listing(copies, most=3)}), so they count as {merged} of evidence. If each is a "
            "separate draw, set `repeats: independent` on the data set or the marker."
        )
    if left_out := int(analysis.deselected.sum()):
        yield f"{name} is decided without {count_of(left_out, 'case')}, skipped or deselected."
    if len(suite.looks) > 1 and suite.stopped_after != 0:
        level = f"{analysis.views[-1].confidence * 100:.4g}%"
        yield f"The intervals of {name} are widened to {level}, since the run could stop early."
    if absent := analysis.metrics.unavailable:
        yield f"Metrics not shown, since their classes are not loaded here: {listing(absent)}."
    for criterion, ids in flaky_cases(analysis.table, analysis.views[-1].rows).items():
        count = count_of(len(ids), "case")
        yield f"{count} of {name} both passed and missed {criterion} (flaky): {listing(ids)}."
    for criterion, leans in position_biases(suite).items():
        yield (
            f"{criterion} is the win rate of {name} against the baseline, with a tie as half. "
            f"Its position bias is {sum(leans) / len(leans):+.0%} over "
            f"{count_of(len(leans), 'pair')}: above 0, the judge favours the output shown first. "
            "Asking in both orders cancels it."
        )
    if has_same_outputs(analysis):
        yield f"Every output of {name} equals the baseline's."
    if analysis.baseline:
        metrics = (each.metric for each in analysis.main_estimates)
        if apart := [each.name for each in metrics if not analysis.is_comparable(each)]:
            yield f"Not compared, since the baseline was measured differently: {listing(apart)}."


def position_biases(suite: SuiteRun) -> dict[str, list[float]]:
    """For each preference judge, how far each of its verdicts leaned to the first output."""
    leans: dict[str, list[float]] = {}
    for name in (each.name for each in suite.criteria if each.is_model_judge and each.score_range):
        for result in suite.results:
            details = result.judgments[name].details if name in result.judgments else None
            if isinstance(details, dict) and "position_bias" in details:
                leans.setdefault(name, []).append(details["position_bias"])
    return leans


def _result_remarks(suite: SuiteRun) -> Iterator[str]:
    if suite.stopped_after is not None:
        saved = (len(suite.cases) - suite.stopped_after) * suite.replicates
        yield (
            f"{suite.title} stopped early, after {suite.stopped_after:,} of {len(suite.cases):,} "
            f"cases, which saved {count_of(saved, 'call')}."
        )
    errors = [result for result in suite.results if result.execution.error is not None]
    if errors:
        first = (errors[0].execution.error or "").partition("\n")[0][:200]
        failed = f"{len(errors):,} of {suite.title}'s calls failed"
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
        count = f"{len(lost):,} judgments are" if lost[1:] else "1 judgment is"
        yield f"{count} missing. The first, {name} on {case_id}: {first}"
    yield from _setup_remarks(suite)
    if broken := [id_ for id_, _, each in unsettled if each.fault == "ground_truth"]:
        yield f"The data set is at fault: the ground truth fails to run for {listing(broken)}."


def _setup_remarks(suite: SuiteRun) -> Iterator[str]:
    """On each criterion that nothing passed because its options do not fit the outputs."""
    answered = [each for each in suite.results if each.execution.error is None]
    for criterion in suite.criteria:
        name, bottom = criterion.name, (criterion.score_range or (0, 1))[0]
        if any(
            name in r.judgments and (r.judgments[name].value or bottom) > bottom for r in answered
        ):
            continue
        faults = Counter(r.judgments[name].fault for r in answered if name in r.judgments)
        for fault, count in faults.most_common(1):
            if fault == "no_field" and not criterion.definition.get("field"):
                yield f"`{name}` did not find a field that it reads. Check its `context_field`."
            elif fault in _BY_FAULT and 2 * count >= faults.total():
                yield f"`{name}` " + _BY_FAULT[fault].format(
                    field=criterion.definition.get("field")
                )
