"""The query process. It reads requests on its input until that closes.

No database can interrupt all that a query may do, such as one enormous call of a string
function. A process can always be ended, and its memory capped.
"""

import os
import pickle
import sys
import threading
import time
from importlib import import_module
from typing import Any, Protocol

from pytest_oloproof.evaluators.sql.query import Limits, Result, Target, Unreachable

QUERY_TIMED_OUT, CONNECTING_TIMED_OUT = 70, 71  # exit statuses
_CONNECT_SECONDS = 30
_OPEN_SESSIONS = 32


class Session(Protocol):
    def reusable(self) -> bool: ...
    def run(self, sql: str) -> Result: ...
    def close(self) -> None: ...


class Worker:
    def __init__(self) -> None:
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # what a driver prints must not end up among the replies
        self._limits: Limits = pickle.load(sys.stdin.buffer)
        self._sessions: dict[Target, Session] = {}
        self._deadline: tuple[float, int] | None = None

    def serve(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        if sys.platform == "linux":
            import resource

            cap, (_, hard) = self._limits.memory_mb << 20, resource.getrlimit(resource.RLIMIT_DATA)
            resource.setrlimit(resource.RLIMIT_DATA, (cap if hard < 0 else min(cap, hard), hard))
        while True:
            reply = self._answer(*pickle.load(sys.stdin.buffer))
            self._deadline = None
            self._send(reply)

    def _answer(self, target: Target, sql: str) -> Result | Unreachable:
        self._deadline = time.monotonic() + _CONNECT_SECONDS, CONNECTING_TIMED_OUT
        try:
            session = self._session(target)
        except Exception as error:
            return error if isinstance(error, Unreachable) else Unreachable(str(error))
        self._deadline = time.monotonic() + self._limits.seconds, QUERY_TIMED_OUT
        try:
            return session.run(sql)
        except Unreachable as error:
            return error
        except MemoryError:
            return Result(error=self._limits.too_hungry)
        except Exception as error:
            return Result(error=str(error).partition("\n")[0][:300])
        finally:
            if session.reusable():
                self._sessions[target] = session
            else:
                session.close()

    def _session(self, target: Target) -> Session:
        session = self._sessions.pop(target, None)
        if session and session.reusable():
            return session
        if len(self._sessions) >= _OPEN_SESSIONS:
            self._sessions.pop(next(iter(self._sessions))).close()
        driver = import_module(f"{__package__}.{target.dialect}")
        fresh: Session = driver.Session(target, self._limits, self._call_owner)
        return fresh

    def _call_owner(self, name: str, *arguments: Any) -> Any:
        self._send([name, arguments])
        (value,) = pickle.load(sys.stdin.buffer)  # empty if the function raised
        return value

    def _send(self, message: object) -> None:
        pickle.dump(message, self._replies)
        self._replies.flush()

    def _watch(self) -> None:
        # Kept here and not in the parent, so that a query also ends when the parent is killed.
        while True:
            time.sleep(0.05)
            if (deadline := self._deadline) and time.monotonic() > deadline[0]:
                os._exit(deadline[1])


if __name__ == "__main__":
    Worker().serve()
