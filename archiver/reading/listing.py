"""Listing snapshots from the log, reading no more of it than the answer needs."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from archiver.agents.activity import time_ns
from archiver.errors import AccessDenied, Damaged
from archiver.format import checkpoints, keys, log
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest
from archiver.format.snapshot import Snapshot
from archiver.format.stored_session import StoredSession
from archiver.settings import projects
from archiver.system import paths
from archiver.system.threads import NETWORK_WORKERS, in_order

type Warn = Callable[[str], object]


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Which snapshots are wanted. Each field that is set must match."""

    user: str | None = None
    project: str | None = None
    """A path or a pattern, as in the settings, or else any part of the project's path."""
    trigger: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    min_usage: float | None = None
    agent: str | None = None

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) is not None for field in fields(self))

    def match(self, snapshot: Snapshot) -> bool:
        if self.has_period and not self.in_period(time_ns(snapshot.created)):
            return False
        user, _ = snapshot.names_in_keys
        is_wanted = self.match_session(user, snapshot.agent, snapshot.project)
        return is_wanted and self.match_pressure(snapshot.trigger, snapshot.usage_percent)

    def match_session(self, user_name: str, agent: str, project: str | None) -> bool:
        return (
            (not self.user or user_name == self.user_name)
            and (not self.agent or agent == self.agent)
            and (not self.project or self.match_project(project or ""))
        )

    def match_pressure(self, trigger: str | None, usage: float | None) -> bool:
        if self.trigger and trigger != self.trigger:
            return False
        return self.min_usage is None or (usage is not None and usage >= self.min_usage)

    def match_project(self, project: str) -> bool:
        wanted = self.project or ""
        if paths.with_slashes(wanted).partition("/")[0] in (".", ".."):
            wanted = os.path.abspath(wanted)
        if projects.is_pattern(wanted):
            return projects.matches(project, [wanted])
        return wanted.replace("\\", "/").casefold() in project.replace("\\", "/").casefold()

    def of_whole_sessions(self) -> Filters:
        """Return only the filters that hold for all of a session or none of it."""
        return replace(self, trigger=None, min_usage=None, since=None, until=None)

    def in_period(self, moment_ns: int) -> bool:
        first, last = self.period_ns
        return first <= moment_ns <= last

    @cached_property
    def period_ns(self) -> tuple[float, float]:
        first = time_ns(self.since.isoformat()) if self.since else -math.inf
        return first, time_ns(self.until.isoformat()) if self.until else math.inf

    @property
    def are_narrower_than_a_user(self) -> bool:
        return bool(replace(self, user=None))

    @property
    def has_period(self) -> bool:
        return bool(self.since or self.until)

    @property
    def has_pressure(self) -> bool:
        return self.trigger is not None or self.min_usage is not None

    @property
    def user_name(self) -> str:
        return keys.name_of(self.user) if self.user else ""


class Listed(NamedTuple):
    """A log entry, and the archive that has it."""

    archive: Archive
    entry: log.LogEntry

    @classmethod
    def of(cls, stored: StoredSession, manifest: Manifest) -> Listed:
        entry = log.LogEntry(
            "", stored.user, stored.name, manifest.id, manifest.snapshot, complete=True
        )
        return cls(stored.archive, entry)

    @property
    def stored(self) -> StoredSession:
        return self.archive.session(self.entry.user, self.entry.session)

    def manifest(self) -> Manifest:
        stored, snapshot_id = self.stored, self.entry.id
        try:
            return stored.read_manifest(stored.manifest_key(snapshot_id))
        # It may be encrypted to other recipients. S3 may deny a key that is only missing.
        except Damaged, AccessDenied:
            if manifest_keys := stored.manifests().get(snapshot_id):
                return stored.read_any(manifest_keys)
            if holder := stored.holder_of(snapshot_id):
                return holder
            raise


def whole_log(archive: Archive, user: str = "") -> list[Listed]:
    return _read_log(archive, archive.chosen_users(user), "")


def newest(archive: Archive, filters: Filters, limit: int, warn: Warn) -> list[Listed]:
    """Return the newest entries that match, each as complete as it can be made."""
    users = archive.chosen_users(filters.user)
    floor = _id_at(filters.since.timestamp()) if filters.since else ""
    found: list[Listed] = []
    for start, active in _widening(archive, users, limit):
        listed = sorted(
            _read_log(archive, active, max(start, floor)),
            key=lambda item: item.entry.id,
            reverse=True,
        )
        wanted = listed if filters else listed[: limit or None]
        if filters.project:
            rows = with_projects(wanted, warn, is_whole_log=start <= floor)
        else:
            rows = completed(wanted)
        found = list(
            islice((item for item in rows if filters.match(item.entry.snapshot)), limit or None)
        )
        if start <= floor or len(found) == limit:
            break
    return found


def _widening(archive: Archive, users: list[str], limit: int) -> Iterator[tuple[str, list[str]]]:
    """Yield ever earlier ids to list from, each with the users who have entries that late."""
    if limit:
        yield _id_at(time.time() - 86_400), users
        each = archive.map(archive.log_days, users)
        days = sorted((day, user) for user, own in zip(users, each, strict=True) for day in own)
        if len(days) > limit:  # each day's folder has an entry at least
            start = days[-limit][0]
            yield start, sorted({user for day, user in days if day >= start})
    yield "", users


def _id_at(seconds: float) -> str:
    return keys.snapshot_id(int(max(seconds, 0) * 10**9), "")[:15]


def _read_log(archive: Archive, users: list[str], since: str) -> list[Listed]:
    each = archive.map(lambda user: archive.log_entries(user, since), users)
    return [item for entries in each for item in unheld(Listed(archive, e) for e in entries)]


def unheld(listed: Iterable[Listed]) -> list[Listed]:
    """Leave out the checkpoints that a later snapshot holds. The entries are one user's."""
    newest: dict[tuple[str, str], Listed] = {}
    for item in listed:
        run = item.entry.session, checkpoints.run_of(item.entry.id)
        if run not in newest or item.entry.id > newest[run].entry.id:
            newest[run] = item
    return list(newest.values())


def completed(
    listed: Iterable[Listed], on_locked: Callable[[KeyNeeded], object] = lambda error: None
) -> Iterator[Listed]:
    """Fill in, from their manifests, the entries whose names could not say everything."""

    def complete(item: Listed) -> Listed:
        try:
            entry = item.entry._replace(snapshot=item.manifest().snapshot, complete=True)
        except KeyNeeded as error:
            on_locked(error)
            return item
        except Damaged:
            return item
        return Listed(item.archive, entry)

    listed = list(listed)
    filled = in_order(
        complete, (item for item in listed if not item.entry.complete), NETWORK_WORKERS
    )
    return (item if item.entry.complete else next(filled) for item in listed)


def with_projects(listed: list[Listed], warn: Warn, *, is_whole_log: bool) -> Iterator[Listed]:
    """Like `completed`, for a filter on projects. Encryption hides a snapshot's project."""
    locked: list[KeyNeeded] = []
    try:
        yield from completed(listed, locked.append)
    finally:  # the caller may stop at its limit
        is_all_locked = is_whole_log and len(locked) == len(listed)
        if locked and not is_all_locked:
            warn(f"left out, since its project cannot be read: {locked[0]}")
    if locked and is_all_locked:
        raise locked[0]


def by_session(logs: Iterable[list[Listed]]) -> list[list[Listed]]:
    """Group several archives' entries by session, keeping the first archive's for each snapshot."""
    groups: dict[tuple[str, str], dict[str, Listed]] = {}
    owners = Owners()
    for listed in logs:
        stored_sessions: dict[tuple[str, str], list[Listed]] = {}
        for item in listed:
            stored_sessions.setdefault((item.entry.user, item.entry.session), []).append(item)
        for (user, name), items in stored_sessions.items():
            group = groups.setdefault(
                (owners.of(user, name, [i.entry.id for i in items]), name), {}
            )
            for item in items:
                group.setdefault(item.entry.id, item)
    return [unheld(group.values()) for group in groups.values()]


class Owners:
    """A session that was uploaded under another name for its user is still one session."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], str] = {}

    def of(self, user: str, session: str, ids: Iterable[str]) -> str:
        """Return the user under whom any of these snapshots was first seen."""
        snapshots = [(session, checkpoints.run_of(snapshot_id)) for snapshot_id in ids]
        owner = next((self._known[key] for key in snapshots if key in self._known), user)
        self._known.update(dict.fromkeys(snapshots, owner))
        return owner
