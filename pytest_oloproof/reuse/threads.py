"""Model requests on threads that a call starts, which do not inherit its context."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from pytest_oloproof.reuse.clock import is_timing, timed_from_outside
from pytest_oloproof.reuse.exchange import STRAYS, watcher


def carrying_the_call(submit: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `ThreadPoolExecutor.submit`, so that a task belongs to the call that submits it."""

    @wraps(submit)
    def wrapper(pool: Any, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        if (call := watcher.get()) is not STRAYS:
            task = _with(watcher, call, _with(timed_from_outside, is_timing(), task))
        return submit(pool, task, *arguments, **keywords)

    return wrapper


def _with(variable: ContextVar[Any], value: Any, task: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **keywords: Any) -> Any:
        token = variable.set(value)
        try:
            return task(*arguments, **keywords)
        finally:
            variable.reset(token)

    return run
