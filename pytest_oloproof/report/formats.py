"""The reports that can be written to a file."""

import json

from pytest_oloproof.gate.verdict import Verdict
from pytest_oloproof.report.data import json_report
from pytest_oloproof.report.markdown import markdown_report

KINDS = ("markdown", "html", "json")


def rendered(kind: str, verdict: Verdict, *, traces: bool = False) -> bytes:
    if kind == "html":
        from pytest_oloproof.report.html import html_report

        text = html_report(verdict, traces=traces)
    elif kind == "markdown":
        text = markdown_report(verdict)
    else:
        text = json.dumps(json_report(verdict), indent=1) + "\n"
    return text.encode(errors="backslashreplace")
