"""What the suites of one process share: the store, the limits, and a thread that keeps watch."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pytest_oloproof.calls.budget import Account
from pytest_oloproof.calls.failures import format_error
from pytest_oloproof.calls.limits import Pace, Share
from pytest_oloproof.calls.paid import PaidCalls
from pytest_oloproof.calls.pool import Pool
from pytest_oloproof.calls.reads import ReadWatch
from pytest_oloproof.calls.system import System
from pytest_oloproof.config.suite import Suite
from pytest_oloproof.credentials import Secrets
from pytest_oloproof.errors import OloproofError
from pytest_oloproof.model.run import Spend
from pytest_oloproof.model.values import digest
from pytest_oloproof.store.calls import add_spending
from pytest_oloproof.store.generations import Generations
from pytest_oloproof.store.project import Project

_TICK_S = 0.05
_TICKS_PER_SAVE = 5
_LINGER_S = 2


@dataclass(eq=False)
class Workshop:
    project: Project
    session: str  # the same for all workers of one run
    share: Share
    watch: ReadWatch
    secrets: Secrets
    option: Callable[[str], object]  # the value of one of pytest's options
    # The project's fixtures of wider scope that are set up now, for whichever test: any may mock.
    live_fixtures: dict[str, list[Path]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: str | None = None
    opened: list[int] = field(default_factory=list)  # generations
    _accounts: dict[str, Account] = field(default_factory=dict)
    _pools: list[Pool] = field(default_factory=list)
    _paces: dict[tuple[str, float], Pace] = field(default_factory=dict)
    _paid: list[PaidCalls] = field(default_factory=list)
    _closing: threading.Event = field(default_factory=threading.Event)
    _keeper: threading.Thread | None = None

    @property
    def generations(self) -> Generations:
        return Generations(self.project.database, self.session)

    @property
    def spend(self) -> Spend:
        return Spend.total(each.spent for each in self._accounts.values())

    @property
    def left_calls_running(self) -> bool:
        return any(pool.abandoned or pool.busy for pool in self._pools)

    def pool(self, suite: Suite, role: str, concurrency: int) -> Pool:
        locks = self.project.database.path.with_name(f"pytest.turn-{role}")
        turn = self.share.turn(concurrency, locks)
        self._pools.append(Pool(self.share.of(concurrency), self._account(suite), turn))
        return self._pools[-1]

    def pace(self, system: System) -> Pace | None:
        """Suites that call one system keep to one rate."""
        if not (rate := system.requests_per_minute):
            return None
        return self._paces.setdefault((system.name, rate), Pace(rate, self.share))

    def keep(self, paid: PaidCalls) -> PaidCalls:
        """Look after these calls from now on."""
        self._save()  # they may be the very calls that the last suite has just made
        self._paid.append(paid)
        if self._keeper is None:
            self._keeper = threading.Thread(target=self._keep, name="oloproof-keeper", daemon=True)
            self._keeper.start()
        return paid

    def fail(self, error: Exception) -> None:
        """Calls whose replies cannot be kept would be paid for twice, so none are made."""
        explained = isinstance(error, OloproofError)
        self.failure = self.failure or (str(error) if explained else format_error(error))
        self.stop(self.failure)

    def stop(self, reason: str) -> None:
        for pool in self._pools:
            pool.stop(reason)
        for paid in self._paid:
            paid.give_up(reason)

    def close(self, *, in_a_hurry: bool) -> None:
        self.stop("The run has ended.")
        deadline = time.monotonic() + (0 if in_a_hurry else _LINGER_S)
        while any(pool.busy for pool in self._pools) and time.monotonic() < deadline:
            time.sleep(0.002)
        self._closing.set()
        if self._keeper:
            self._keeper.join()
        self._save()
        self.notes += [
            f"The budget of {name} could not count tokens or cost: no call reported any usage."
            for name, account in self._accounts.items()
            if account.is_blind
        ]

    def _account(self, suite: Suite) -> Account:
        if suite.name not in self._accounts:
            share, options = self.share, suite.options
            total = partial(add_spending, self.project.database, digest(self.session, suite.name))
            self._accounts[suite.name] = Account(
                options.budget,
                options.pricing,
                fraction=1 if share.same_disk else 1 / share.workers,
                add_to_total=total if share.same_disk and share.workers > 1 else None,
            )
        return self._accounts[suite.name]

    def _save(self) -> None:
        try:
            for paid in self._paid:
                paid.save()
        except OloproofError as error:
            self.fail(error)

    def _keep(self) -> None:
        ticks = 0
        while not self._closing.wait(_TICK_S):
            ticks += 1
            try:
                for pool in self._pools:
                    pool.expire()
                for paid in self._paid:
                    paid.look_up() if ticks % _TICKS_PER_SAVE else paid.tend()
            except Exception as error:  # without this thread, the run could wait for ever
                self.fail(error)
