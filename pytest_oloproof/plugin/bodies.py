"""Test bodies: what counts as a miss, and running one apart from its item."""

import dis
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_oloproof.calls.failures import format_error
from pytest_oloproof.calls.loop import run_sync
from pytest_oloproof.model.judgment import PASSED, Judgment
from pytest_oloproof.model.values import excerpt
from pytest_oloproof.plugin.compat import argument_names, parameters_of
from pytest_oloproof.plugin.fixtures import CASE_RUN, NO_TRACE, own_copy
from pytest_oloproof.running.runner import CaseRun

_MOST_CHARACTERS = 2000


def judge_body(run: CaseRun, raised: BaseException | None) -> None:
    """A failed assert is a miss. Any other exception is missing evidence."""
    if (name := run.runner.body_criterion) is None:
        return
    if raised is not None and _is_miss(raised):
        text = str(raised) or type(raised).__name__
        cut = text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}…"
        run.judgments[name] = Judgment(False, cut)
    elif error := format_error(raised) if raised else run.execution and run.execution.error:
        run.judgments[name] = Judgment.missing(error)
    else:  # a subtest may have failed already
        run.judgments.setdefault(name, NO_TRACE if run.lacks_trace else PASSED)


def may_fail(item: pytest.Function) -> bool:
    """False for a body such as `pass`, which leaves all judging to its evaluators."""
    return _calls_or_raises(item.function)


@functools.cache
def _calls_or_raises(body: Callable[..., Any]) -> bool:
    return any(each.opname.startswith(("CALL", "RAISE")) for each in dis.get_instructions(body))


@contextmanager
def keeping_what_it_raises(run: CaseRun) -> Iterator[None]:
    """Around a body that stands in for a system. A miss is an answer, not a failed call."""
    __tracebackhide__ = True
    try:
        yield
    except BaseException as error:
        run.raised = error
        if not _is_miss(error):
            raise


def detached_body(current: pytest.Item, item: pytest.Item) -> Callable[[], None]:
    """The item's body, with its own parameters and the wider fixtures of the current item."""
    assert isinstance(current, pytest.Function)
    assert isinstance(item, pytest.Function)
    run, body = item.stash[CASE_RUN], returning_nothing(item.obj)
    values = {**current.funcargs, "case": own_copy(run.case), **parameters_of(item)}
    arguments = {name: values[name] for name in argument_names(item)}

    def run_body() -> None:
        __tracebackhide__ = True
        with keeping_what_it_raises(run):
            body(**arguments)

    return run_body


def returning_nothing(body: Callable[..., Any]) -> Callable[..., None]:
    """`return a == b` checks nothing, and pytest only warns of it."""

    @functools.wraps(body)
    def checked(*arguments: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        _refuse_value(run_sync(body(*arguments, **keywords)))

    return checked


def awaiting_nothing(body: Callable[..., Any]) -> Callable[..., Any]:
    """The same, for an async body that another plugin will run."""

    @functools.wraps(body)
    async def checked(*arguments: Any, **keywords: Any) -> None:
        __tracebackhide__ = True
        _refuse_value(await body(*arguments, **keywords))

    return checked


def _refuse_value(returned: object) -> None:
    __tracebackhide__ = True
    if returned is not None:
        raise TypeError(f"the test returned {excerpt(returned)}; use `assert`")


def _is_miss(error: BaseException) -> bool:
    if isinstance(error, pytest.fail.Exception):
        # pytest-timeout has no exception class of its own. Its failure means that no answer came.
        return not re.match(r"Timeout \(?>", str(error))
    return isinstance(error, AssertionError)
