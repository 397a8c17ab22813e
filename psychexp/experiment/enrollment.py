"""Assign new subjects their group, keys and plan, so that simultaneous subjects stay balanced."""

import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from pydantic import TypeAdapter

from psychexp.errors import UserError
from psychexp.files.atomic_write import write_text
from psychexp.files.text import compute_sha256
from psychexp.protocol.planning.id_series import SeriesPosition
from psychexp.protocol.planning.planner import Planner
from psychexp.protocol.settings.schema import ProtocolSettings
from psychexp.protocol.trial import SessionPlan
from psychexp.sessions.header import Header

LOCK_TIMEOUT_S = 120
LOCK_RETRY_INTERVAL_S = 0.05
_PLAN_ADAPTER = TypeAdapter(SessionPlan)


class Roster(Protocol):
    """The first-session plans that a new subject is counterbalanced against."""

    def lock_planner(self) -> AbstractContextManager[Planner]:
        """Exclude other enrolments, and yield a planner that has counted all plans so far."""

    def reserve_plan(self, subject: str, plan: SessionPlan) -> None:
        """Make later enrolments count `plan`. This is called inside `lock_planner`."""


def enroll_subject(
    roster: Roster,
    subject: str,
    rng: np.random.Generator,
    series_position: SeriesPosition | None = None,
) -> SessionPlan:
    """Atomically assign a new subject's group, keys and trials, and return the first plan.

    `series_position` breaks ties between groups, which by default the number in `subject` does.
    """
    with roster.lock_planner() as planner:
        plan = planner.plan_first_session(subject, rng, series_position)
        roster.reserve_plan(subject, plan)
    return plan


class MemoryRoster:
    """A roster for the threads of one process, which has exclusive use of the study's sessions."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._lock = threading.Lock()

    @contextmanager
    def lock_planner(self) -> Iterator[Planner]:
        with self._lock:
            yield self._planner

    def reserve_plan(self, subject: str, plan: SessionPlan) -> None:
        """Do nothing, since the one planner counts each plan that it makes."""


@dataclass
class DirectoryRoster:
    """A roster that threads and processes share through a study's files.

    A session file is created some time after the enrolment, or never if the rig is refused. Until
    the roster's context exits, a reservation file therefore holds the plan. A reservation counts
    only while its lock is held, so a killed process's reservation expires.

    Attributes:
        reservation_directory: Where the reservations of one kind of data are stored.
        read_stored_plans: Returns the subject and plan of each first session that fills a quota.
        create_planner: Returns a planner that has counted the plans that it is given.
        acquire_lock: Returns a context that holds a named lock, or raises `UserError` if it is
            taken.
        is_locked: Returns whether a named lock is held.
    """

    reservation_directory: Path
    read_stored_plans: Callable[[], Iterable[tuple[str, SessionPlan]]]
    create_planner: Callable[[Iterable[SessionPlan]], Planner]
    acquire_lock: Callable[[str], AbstractContextManager[None]]
    is_locked: Callable[[str], bool]
    _cleanup: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @contextmanager
    def lock_planner(self) -> Iterator[Planner]:
        with self._wait_for_lock("the enrolment of a subject"):
            # In this order, a reservation that ends in between is found as a stored session.
            reserved_plans = self._read_reservations()
            stored_plans = []
            for subject, plan in self.read_stored_plans():
                reserved_plans.pop(self._get_reservation_path(subject), None)
                stored_plans.append(plan)
            yield self.create_planner([*stored_plans, *reserved_plans.values()])

    def reserve_plan(self, subject: str, plan: SessionPlan) -> None:
        path = self._get_reservation_path(subject)
        self._cleanup.enter_context(self.acquire_lock(_get_lock_name(path)))
        self._cleanup.callback(_delete_reservation, path)
        write_text(path, json.dumps(plan))

    def _get_reservation_path(self, subject: str) -> Path:
        """Return a hashed name, so that an expired reservation discloses no subject id."""
        return (
            self.reservation_directory / f"{compute_sha256(subject.casefold().encode())[:16]}.json"
        )

    def _read_reservations(self) -> dict[Path, SessionPlan]:
        """Return the plans of the active reservations, and delete the expired ones."""
        plans = {}
        for path in sorted(self.reservation_directory.glob("*.json")):
            if not self.is_locked(_get_lock_name(path)):
                _delete_reservation(path)
                continue
            with suppress(FileNotFoundError):  # the reservation was just released
                plans[path] = _PLAN_ADAPTER.validate_json(path.read_bytes())
        return plans

    def _wait_for_lock(self, name: str) -> ExitStack:
        """Return a context that holds the lock, or raise `UserError` after `LOCK_TIMEOUT_S`."""
        stack = ExitStack()
        deadline_s = time.monotonic() + LOCK_TIMEOUT_S
        while True:
            try:
                stack.enter_context(self.acquire_lock(name))
            except UserError:
                if time.monotonic() > deadline_s:
                    raise
                time.sleep(LOCK_RETRY_INTERVAL_S)
            else:
                return stack


def _get_lock_name(reservation_path: Path) -> str:
    return f"the reservation {reservation_path.parent.name}/{reservation_path.name}"


def _delete_reservation(path: Path) -> None:
    """Delete a reservation if possible. Windows refuses while it is read, and it then expires."""
    with suppress(OSError):
        path.unlink()


def make_header(
    subject: str,
    session_number: int,
    seed: int,
    protocol: ProtocolSettings,
    plan: SessionPlan,
    **other_fields: Any,
) -> Header:
    """Return the header of a session that follows `plan`, with `other_fields` added."""
    fields = {
        "subject": subject,
        "session": session_number,
        "seed": seed,
        "protocol": protocol,
        "keys": plan.keys,
        "phase_keys": plan.phase_keys,
        "planned_trials": len(plan.trials),
        "plan": plan.trials,
        "conditions": protocol.condition_names,
    }
    return Header.build(fields | other_fields, "The session's header")
