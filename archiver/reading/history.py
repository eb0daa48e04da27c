"""A session's full history: each row once, as it was first saved."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from archiver.agents.event import PRE_COMPACT
from archiver.agents.rows import Compaction, Row
from archiver.errors import ArchiverError, Damaged
from archiver.format import checkpoints, cutting
from archiver.format.manifest import File, Segment
from archiver.plugin_host.agents import NoPlugin
from archiver.reading.seen import Seen
from archiver.reading.session import Session
from archiver.system.span import MAX_LINE_SIZE, lines
from archiver.system.text import count


class Line(NamedTuple):
    """A line of a file, with the first snapshot that has it."""

    data: bytes
    rows: list[Row]
    """Those of its rows that had not been seen."""
    snapshot_id: str


class Bookmark(NamedTuple):
    """How far a file's history has been read."""

    snapshot_id: str
    size: int
    """The size of the file's whole lines in that snapshot."""
    seen: bytes


class History:
    """One file's lines through all of a session's snapshots, without the repeats."""

    def __init__(
        self, session: Session, path: str | None = None, after: Bookmark | None = None
    ) -> None:
        """Read the transcript's history, or a sidecar's: all of it, or what follows a bookmark."""
        self._session, self._path = session, path
        self._after, self._size_read, seen = after or Bookmark("", 0, b"")
        self.seen = Seen(seen)
        self._parse, self._parse_next = session.agent.rows, session.agent.parser()
        self._tokens: int | None = None
        self._explained_by = ""
        # Rows with no id may repeat, so a rewritten file is only forgiven those it once had.
        self._replaced: Counter[int] = Counter()

    def __iter__(self) -> Iterator[Line]:
        unfinished: Line | None = None
        for snapshot_id, data in self._new_lines():
            first_in = snapshot_id
            if unfinished and unfinished.data == data:
                first_in = unfinished.snapshot_id
            elif unfinished and not data.startswith(unfinished.data):
                yield from self._finished(unfinished)
            unfinished = None
            if not data.endswith(b"\n") and len(data) < MAX_LINE_SIZE:
                unfinished = Line(data, [], first_in)  # a later snapshot may have the rest
            elif line := self._unseen(data, snapshot_id):
                yield line
        if unfinished and (line := self._unseen(unfinished.data, unfinished.snapshot_id)):
            yield line

    def _finished(self, unfinished: Line) -> Iterator[Line]:
        """Keep a last line that was never continued, unless it is torn."""
        data = unfinished.data + b"\n"
        if self._parse(data) and (line := self._unseen(data, unfinished.snapshot_id)):
            yield line

    def _new_lines(self) -> Iterator[tuple[str, bytes]]:
        """Yield each snapshot's lines from where it parts with the one before."""
        session = self._session
        before: list[Segment] = []
        for manifest, file in session.files_at(self._path):
            if manifest.id > self._after:
                try:
                    for data in lines(self._new_bytes(manifest.id, before, file.segments)):
                        yield manifest.id, data
                except Damaged as error:
                    if manifest is session.newest.manifest:
                        raise
                    session.on_damage(error)
                    before = before[: _shared_start(before, file.segments)]
                    continue
            before = file.segments

    def _new_bytes(
        self, snapshot_id: str, before: list[Segment], now: list[Segment]
    ) -> Iterator[bytes]:
        if self._after and checkpoints.holder_of(self._after, [snapshot_id]):
            return _without_first(self._size_read, now, self._session)
        kept = _shared_start(before, now)
        self._count_replaced(before[kept : cutting.settled([segment.key for segment in before])])
        return self._session.read(now[kept:])

    def _count_replaced(self, replaced: list[Segment]) -> None:
        for data in lines(self._session.read(replaced)):
            if not any(row.id for row in self._parse(data)):
                self._replaced[hash(data)] += 1

    def _unseen(self, data: bytes, snapshot_id: str) -> Line | None:
        found = self._parse_next(data)
        new, has_id = [], False
        for row in found:
            has_id = has_id or bool(row.id)
            if not row.id or self.seen.add(row.id):
                new.append(row)
        is_repeat = not new if has_id else self._was_replaced(data)
        if is_repeat:
            return None
        self._follow_context(new, snapshot_id)
        return Line(data, new, snapshot_id)

    def _was_replaced(self, data: bytes) -> bool:
        """Tell whether a line with no id is one that the file had before it was rewritten."""
        if not self._replaced or not self._replaced[hash(data)]:
            return False
        self._replaced[hash(data)] -= 1
        return True

    def _follow_context(self, rows: list[Row], snapshot_id: str) -> None:
        for row in rows:
            if row.usage and (self._path or not row.subagent):
                self._tokens = row.usage.context_size
            elif row.compaction:
                self._complete(row.compaction, snapshot_id)

    def _complete(self, compaction: Compaction, snapshot_id: str) -> None:
        """Add what the row does not say, from the last request and from the hook before it."""
        compaction.tokens, self._tokens = compaction.tokens or self._tokens, None
        if compaction.trigger or self._path:
            return
        manifests = (snapshot.manifest for snapshot in reversed(self._session.snapshots))
        before = next((m for m in manifests if m.id < snapshot_id and not m.agent_id), None)
        if before and before.event == PRE_COMPACT and before.id != self._explained_by:
            compaction.trigger, self._explained_by = before.trigger, before.id


def _without_first(size: int, segments: list[Segment], session: Session) -> Iterator[bytes]:
    while segments and segments[0].size <= size:
        size, segments = size - segments[0].size, segments[1:]
    for content in session.read(segments):
        yield content[size:]
        size = 0


def whole_lines_size(file: File) -> int:
    settled = cutting.settled([segment.key for segment in file.segments])
    return sum(segment.size for segment in file.segments[:settled])


def _shared_start(old: list[Segment], new: list[Segment]) -> int:
    same = 0
    while same < min(len(old), len(new)) and old[same].digest == new[same].digest:
        same += 1
    return cutting.settled([segment.key for segment in new[:same]])


def full(session: Session, before_compaction: int | None = None) -> Iterator[Line]:
    """Yield the transcript's history, to its end or to just before the Nth compaction."""
    compactions = 0
    for line in History(session):
        compactions += sum(map(is_compaction, line.rows))
        if before_compaction and compactions >= before_compaction:
            return
        yield line
    if before_compaction:
        raise ArchiverError(
            f"{session.ref} has {count(compactions, 'compaction')} on record, so none numbered "
            f"{before_compaction}; leave out --compaction for all that is saved"
        )


def is_compaction(row: Row) -> bool:
    return row.compaction is not None and not row.subagent


def require_compaction(session: Session, number: int | None) -> None:
    """Raise before anything is written if a session has no such compaction."""
    if number:
        for _ in full(session, number):
            continue


def dropped_rows(session: Session) -> int:
    """Count the rows that earlier snapshots have, and that the newest lacks or has changed."""
    kept = session.newest.manifest.transcript.segments
    same_from = len(kept)
    suspects: dict[str, Segment] = {}
    for segments in _earlier_transcripts(session):
        start = _shared_start(segments, kept)
        if replaced := segments[start : cutting.settled([each.key for each in segments])]:
            suspects |= {segment.digest: segment for segment in replaced}
            same_from = min(same_from, start)
    if not suspects:
        return 0
    present = {hash(data.rstrip()) for data in lines(session.read(kept[same_from:]))}
    gone = (
        data
        for data in lines(session.read(suspects.values()))
        if hash(data.rstrip()) not in present
    )
    seen = Seen()
    try:
        return sum(seen.add(row.id) for data in gone for row in session.agent.rows(data) if row.id)
    except NoPlugin:
        return 0


def _earlier_transcripts(session: Session) -> Iterator[list[Segment]]:
    """Another archive's copy may be masked differently, and another machine's has other paths."""
    newest = session.newest
    for stored, manifest in session.snapshots:
        is_here = stored.archive is newest.stored.archive
        is_own = manifest.machine in (None, newest.manifest.machine)
        if is_here and is_own and manifest.id < newest.manifest.id:
            yield manifest.transcript.segments
