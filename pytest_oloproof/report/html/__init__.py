"""The verdict as one page that needs nothing else."""

from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.report.html.case_list import listed
from pytest_oloproof.report.html.pages import Pages


def html_report(verdict: Verdict) -> str:
    return Pages().render("run.html", verdict=verdict, data=listed(verdict))
