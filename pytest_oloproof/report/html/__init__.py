"""The verdict as one page that needs nothing else."""

from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.report.html.case_list import listed
from pytest_oloproof.report.html.pages import Pages


def html_report(verdict: Verdict, *, traces: bool = False) -> str:
    """`traces` adds what was sent to models, which holds prompts and documents."""
    return Pages().render("run.html", verdict=verdict, data=listed(verdict, traces=traces))
