"""Making an export match an archive, by writing only the parts that have changed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from archiver.errors import ArchiverError, Damaged, NotFound, describe
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.reading import listing
from archiver.reading.session import Session, loaded_ahead
from archiver.reading.sharing import Sharing
from archiver.settings.policy import Policy
from archiver.state import decisions
from archiver.storage.contract import Storage
from archiver.system import processes, progress
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer.permission import Gate, Request, Terms
from archiver.upkeep.export import flattening, parts, tables
from archiver.upkeep.export.parts import Exported, ExportPart
from archiver.upkeep.export.tables import CompactionRow, MessageRow, SessionRow

_FILE_CHARS = 12 << 20
_BYTES_PER_SECOND = 50_000_000


@dataclass
class ExportOutcome:
    """What an export did, in sessions."""

    written: set[tuple[str, str]] = field(default_factory=set)
    total: int = 0
    faults: list[str] = field(default_factory=list)


class _ExportJob(NamedTuple):
    """A part to write, and the keys of the files that it replaces."""

    part: ExportPart
    replaces: list[str]


class _Written(NamedTuple):
    """A part that was written, its sessions' rows, and what was left out."""

    part: ExportPart
    rows: list[SessionRow]
    faults: list[str]


class Export:
    """One run from one archive to the storage that holds the tables."""

    def __init__(self, source: Archive, target: Storage) -> None:
        self._source, self._target = source, target
        self._exclude = Policy().exclude if source.is_local else []

    def run(self, user: str) -> ExportOutcome:
        """Export one user's sessions, or with no name everyone's."""
        outcome, source = ExportOutcome(), self._source
        users = source.chosen_users(user)
        self._target.prepare(first_time=True)
        rules = keys.short_hash(Sharing().rules.fingerprint, self._exclude, decisions.redacted())
        origin = source.place or keys.short_hash(decisions.machine_id())
        plans = [
            _Plan(name, parts.of_log(name, listing.whole_log(source, name), origin, rules))
            for name in users
        ]
        for plan in plans:
            plan.compare(self._target, origin)
        self._write(plans, [job for plan in plans for job in plan.changed()], outcome)
        # Only now is it known which sessions are forks of which.
        self._write(plans, [job for plan in plans for job in plan.with_other_parents()], outcome)
        outcome.total = sum(len(rows) for plan in plans for rows in plan.rows.values())
        outcome.faults = list(dict.fromkeys(outcome.faults))
        return outcome

    def _seconds_for(self, job: _ExportJob) -> float:
        return _size(job.part) / _BYTES_PER_SECOND if self._target.allows_processes else 0

    def _write(self, plans: list[_Plan], jobs: list[_ExportJob], outcome: ExportOutcome) -> None:
        by_user = {plan.user: plan for plan in plans}
        with progress.bar("exporting", sum(_size(job.part) for job in jobs)) as advance:
            writer = _Writer(self._source, self._target, self._exclude)
            for part, rows, faults in processes.spread(writer.write_all, jobs, self._seconds_for):
                by_user[part.user].rows[part.name] = rows
                outcome.written |= {(part.user, row.session_id) for row in rows}
                outcome.faults += faults
                advance(_size(part))


class _Plan:
    """One user's parts: those that there should be, and the sessions' rows of those that are."""

    def __init__(self, user: str, wanted: Iterator[ExportPart]) -> None:
        self.user, self._parts = user, {part.name: part for part in wanted}
        self._files: list[parts.ExportFile] = []
        self.rows: dict[str, list[SessionRow]] = {}

    def compare(self, target: Storage, origin: str) -> None:
        """Read what is there, and remove the files that no part will replace."""
        self._list(target)
        if any(file.source != origin for file in self._files):
            raise ArchiverError(
                f"the export has {self.user}'s sessions from another archive; "
                "use the same --from as before, or another folder"
            )
        slots, present = {part.slot for part in self._parts.values()}, {f.key for f in self._files}
        for file in self._files:
            if file.slot not in slots:
                target.delete(file.key)
        self._target = target
        done = [part for part in self._parts.values() if part.key(tables.SESSIONS) in present]
        contents = in_order(target.get, (p.key(tables.SESSIONS) for p in done), NETWORK_WORKERS)
        for part, data in zip(done, contents, strict=True):
            self.rows[part.name] = tables.read_sessions(data)

    def _list(self, target: Storage) -> None:
        try:
            found = [key for t in tables.COLUMNS for key in target.list(f"{t}/user={self.user}/")]
        except NotFound:  # the first put makes it
            found = []
        self._files = parts.files_among(found)

    def changed(self) -> list[_ExportJob]:
        return [self._job(part) for part in self._parts.values() if part.name not in self.rows]

    def with_other_parents(self) -> list[_ExportJob]:
        """Return the parts whose rows left out other messages than they should have."""
        parents, wrong = self._parents(), []
        for name, rows in self.rows.items():
            if any(tuple(row.forked_from) != parents[keys.name_of(row.session_id)] for row in rows):
                part = self._parts[name]
                members = [s._replace(forked_from=parents.get(s.name, ())) for s in part.sessions]
                wrong.append(part._replace(sessions=members))
        if wrong:
            self._list(self._target)
        return [self._job(part) for part in wrong]

    def _parents(self) -> dict[str, tuple[str, ...]]:
        """Of the sessions that share a message, it counts for the one that began first."""
        first_ids = {s.name: s.first_id for part in self._parts.values() for s in part.sessions}
        rows = {keys.name_of(row.session_id): row for own in self.rows.values() for row in own}
        holders: dict[str, list[str]] = {}
        found = {}
        for name in sorted(rows, key=lambda name: (rows[name].started or 0, first_ids[name], name)):
            anchors = rows[name].anchors
            found[name] = tuple(sorted({other for a in anchors for other in holders.get(a, [])}))
            for anchor in anchors:
                holders.setdefault(anchor, []).append(name)
        return found

    def _job(self, part: ExportPart) -> _ExportJob:
        return _ExportJob(part, [file.key for file in self._files if file.slot == part.slot])


class _Writer:
    """Writes parts. A part's file in `sessions/` goes first and comes last, and so commits it."""

    def __init__(self, source: Archive, target: Storage, exclude: list[str]) -> None:
        self._source, self._target, self._exclude = source, target, exclude

    @cached_property
    def _sharing(self) -> Sharing:
        return Sharing()

    def write_all(self, jobs: list[_ExportJob]) -> Iterator[_Written]:
        return map(self._write, jobs)

    def _write(self, job: _ExportJob) -> _Written:
        part, written = job.part, _Written(job.part, [], [])
        for key in sorted(job.replaces, key=lambda key: not key.startswith(tables.SESSIONS)):
            self._target.delete(key)
        messages, compactions = _MessageFiles(self._target, part), list[CompactionRow]()
        for member, session in self._sessions(part):
            try:
                if not isinstance(session, Session):
                    raise session
                if flat := self._flattening(session, member, written.faults):
                    for row in flat.message_rows():
                        messages.add(row)
                    compactions += flat.compaction_rows()
                    written.rows.append(flat.session_row())
            except (Damaged, KeyNeeded) as error:
                written.faults.append(f"{part.user}/{member.name} is left out: {describe(error)}")
        messages.flush()
        self._put(part.key(tables.COMPACTIONS), tables.COMPACTIONS, compactions)
        # Under another number, a part with a fault is not taken for done.
        self._put(
            part.key(tables.SESSIONS, 1 if written.faults else 0), tables.SESSIONS, written.rows
        )
        return written

    def _put(self, key: str, table: str, rows: list[SessionRow] | list[CompactionRow]) -> None:
        self._target.put(key, tables.encode(table, rows), {})

    def _sessions(
        self, part: ExportPart
    ) -> Iterator[tuple[Exported, Session | Damaged | KeyNeeded]]:
        def load(member: Exported) -> Session:
            return Session.of([self._source.session(part.user, member.name)])

        loaded = loaded_ahead(self._source, load, part.sessions, lambda member: member.size)
        return zip(part.sessions, loaded, strict=True)

    def _flattening(
        self, session: Session, member: Exported, faults: list[str]
    ) -> flattening.Flattening | None:
        """Return None for a session that `exclude` covers."""
        session.on_damage = lambda error: faults.append(describe(error))
        stored, manifest = session.newest
        if self._exclude and Gate(stored).why_held(
            manifest, "", Terms(self._exclude), Request.COPY
        ):
            return None
        copied: set[str] = set()
        for parent in member.forked_from:
            stored_parent = self._source.session(session.user, parent)
            copied |= flattening.message_ids(Session.of([stored_parent], session.on_damage))
        session.mask(self._sharing.rules)
        return flattening.Flattening(session, copied, list(member.forked_from))


class _MessageFiles:
    """A part's messages, in as many files as it takes to keep each small."""

    def __init__(self, target: Storage, part: ExportPart) -> None:
        self._target, self._part = target, part
        self._rows: list[MessageRow] = []
        self._chars = self._count = 0

    def add(self, row: MessageRow) -> None:
        self._rows.append(row)
        self._chars += len(row.text) + 200
        if self._chars > _FILE_CHARS:
            self.flush()

    def flush(self) -> None:
        if self._rows or not self._count:
            key = self._part.key(tables.MESSAGES, self._count)
            self._target.put(key, tables.encode(tables.MESSAGES, self._rows), {})
            self._rows, self._chars, self._count = [], 0, self._count + 1


def _size(part: ExportPart) -> int:
    return sum(member.size for member in part.sessions)
