"""Bringing an index up to date, by reading only the segments that it has not seen."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from archiver.agents.names import is_subagent
from archiver.agents.rows import PIECE_SIZE, Kind
from archiver.errors import Damaged
from archiver.format import checkpoints
from archiver.format.archive import StoredSession
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest
from archiver.reading import history
from archiver.reading.history import History, Told
from archiver.reading.search import words
from archiver.reading.search.database import MAX_BATCH_ROWS, Database, Passage
from archiver.reading.session import Session
from archiver.system import progress
from archiver.system.threads import NETWORK_WORKERS, Background, in_order

_BATCH_CHARS = 6 << 20

Catalogue = dict[tuple[str, str], list[str]]
"""Snapshot ids in order, by user and session."""


class _Indexed(NamedTuple):
    """One file of a session, as it was when last indexed."""

    digests: str
    size: int
    marks: bytes


@dataclass
class _Batch:
    passages: list[Passage] = field(default_factory=list)
    texts: list[tuple[object, ...]] = field(default_factory=list)
    words: list[tuple[object, ...]] = field(default_factory=list)
    statements: list[tuple[str, tuple[object, ...]]] = field(default_factory=list)
    chars: int = 0


class Indexer:
    def __init__(
        self,
        database: Database,
        warn: Callable[[Exception], object],
        revisions: dict[tuple[str, str], str],
    ) -> None:
        """A session's revision changes when its snapshots are written again, as by `redact`."""
        self._revisions = revisions
        self._database, self._warn = database, warn
        self._batch = _Batch()
        self._writing: Background[None] | None = None
        self._known: dict[tuple[str, str], tuple[int, list[str]]] = {}

    def forget_all_but(self, catalogue: Catalogue, covers: Callable[[str], bool]) -> None:
        """Forget each session that is gone, or whose past is no longer what was indexed."""
        gone, changed = [], []
        rows = self._database.sql.execute(
            "SELECT id, user, name, snapshots, revision FROM sessions"
        )
        for number, user, name, snapshots, revision in rows.fetchall():
            ids, now = (snapshots or "?").split(), catalogue.get((user, name))
            is_rewritten = snapshots and now and revision != self._revisions[user, name]
            if is_rewritten or (covers(user) and not now):
                gone.append(number)
            elif not snapshots or (now and not _continues(now, ids)):
                changed.append(number)
            else:
                self._known[user, name] = number, ids
        if gone or changed:
            self._database.forget(gone + changed, scrub=bool(gone))

    def add(self, wanted: Catalogue, folder_of: Callable[[str, str], StoredSession]) -> bool:
        """Index what is new in these sessions. Tell whether all of it could be read."""
        pending = [key for key, ids in wanted.items() if self._known.get(key, (0, []))[1] != ids]
        if not pending:
            return True
        pending.sort(key=lambda key: wanted[key][-1])  # so that higher ids mean newer passages
        self._next_session = self._database.next_id("sessions")
        self._next_passage = self._database.next_id("passages")

        def load(key: tuple[str, str]) -> Session | Damaged | KeyNeeded:
            try:
                session = Session.of([folder_of(*key)], self._warn).through(wanted[key][-1])
                if not (session.copies and session.versions):
                    raise Damaged(f"{key[1]} has no manifest")
                return session
            except (Damaged, KeyNeeded) as error:
                return error

        local = folder_of(*pending[0]).archive.is_local
        loaded = map(load, pending) if local else in_order(load, pending, NETWORK_WORKERS)
        failures: list[Exception] = []
        try:
            with progress.bar("indexing", len(pending), " sessions") as advance:
                for key, session in zip(pending, loaded, strict=True):
                    try:
                        if not isinstance(session, Session):
                            raise session
                        self._add_session(session, wanted[key])
                    except (Damaged, KeyNeeded) as error:
                        failures.append(error)
                    advance(1)
            self._flush()
        finally:
            self._wait()
        if failures and isinstance(failures[0], KeyNeeded) and len(failures) == len(wanted):
            raise failures[0]
        for failure in failures[:5]:
            self._warn(failure)
        return not failures

    def _add_session(self, session: Session, ids: list[str]) -> None:
        number, done = self._known.get((session.user, session.name), (0, []))
        seen: dict[str, _Indexed] = {}
        compactions: list[str | None] = []
        if number:
            self._wait()
            sql = self._database.sql
            query = "SELECT path, digests, size, fingerprints FROM seen WHERE session = ?"
            seen = {path: _Indexed(*rest) for path, *rest in sql.execute(query, [number])}
            compactions = json.loads(
                sql.execute("SELECT compactions FROM sessions WHERE id = ?", [number]).fetchone()[0]
            )
        else:
            number, self._next_session = self._next_session, self._next_session + 1
        self._later(
            "REPLACE INTO sessions (id, user, name) VALUES (?, ?, ?)",
            number,
            session.user,
            session.name,
        )

        after = done[-1] if done else ""
        for path in [None, *session.sidecar_paths]:
            indexed = seen.get(path or "", _Indexed("", 0, b""))
            new = [(m, file) for m, file in session.files_at(path) if m.id > after]
            if all(_digests(file) == indexed.digests for _, file in new):
                continue
            marks = b""
            if path and not is_subagent(path):
                self._add_tool_result(number, session, path, new, indexed.digests)
            else:
                story = History(session, path, Told(after, indexed.size, indexed.marks))
                self._add_rows(number, story, path, compactions)
                marks = bytes(story.seen)
            last = new[-1][1]
            now = _Indexed(_digests(last), history.whole_lines_size(last), marks)
            self._later("REPLACE INTO seen VALUES (?, ?, ?, ?, ?)", number, path or "", *now)

        manifest = session.newest.manifest
        ids = [*ids[:-1], manifest.id]  # a checkpoint may have been replaced since it was listed
        facts = manifest.session_id, manifest.project, manifest.title, json.dumps(compactions)
        self._later(
            "UPDATE sessions SET (snapshots, revision, agent, session_id, project, title, "
            "compactions) = (?, ?, ?, ?, ?, ?, ?) WHERE id = ?",
            *(
                " ".join(ids),
                self._revisions[session.user, session.name],
                manifest.agent,
                *facts,
                number,
            ),
        )

    def _add_rows(
        self, number: int, story: History, path: str | None, compactions: list[str | None]
    ) -> None:
        """Index a transcript's or a subagent's rows, and add the times of its compactions."""
        for snapshot, row in ((line.snapshot_id, row) for line in story for row in line.rows):
            if not path and history.is_compaction(row):
                compactions.append(row.time)
            position = None if path else len(compactions)
            for entry in row.entries:
                tool = f"{entry.tool} " if entry.tool and not entry.continued else ""
                text = tool + entry.text
                self._add(number, snapshot, entry.kind, row.time, position, path, text)

    def _add_tool_result(
        self, number: int, session: Session, path: str, new: list[tuple[Manifest, File]], done: str
    ) -> None:
        """Index a sidecar that is no transcript, as far as its segments are not among `done`."""
        if path.endswith(".meta.json"):
            return
        for manifest, file in new:
            segments = [segment for segment in file.segments if segment.digest[:16] not in done]
            done += " " + _digests(file)
            for content in session.read(segments):
                for text in _pieces(content):
                    self._add(number, manifest.id, Kind.RESULT, manifest.created, None, path, text)

    def _add(
        self,
        session: int,
        snapshot: str,
        kind: Kind,
        time: str | None,
        compactions: int | None,
        sidecar: str | None,
        text: str,
    ) -> None:
        batch, number, text = self._batch, self._next_passage, words.tidy(text)
        self._next_passage += 1
        batch.passages.append(
            Passage(number, session, snapshot, kind.value, time, compactions, sidecar)
        )
        batch.texts.append((number, self._database.pack(text)))
        batch.words.append((number, words.spaced(text)))
        batch.chars += len(text)
        if batch.chars > _BATCH_CHARS or len(batch.passages) >= MAX_BATCH_ROWS:
            self._flush()

    def _later(self, statement: str, *values: object) -> None:
        self._batch.statements.append((statement, values))

    def _flush(self) -> None:
        """Have SQLite take a batch on another core while the next is being read."""
        batch, self._batch = self._batch, _Batch()
        self._wait()
        self._writing = Background(lambda: self._write(batch))

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, batch: _Batch) -> None:
        database = self._database
        with database.sql:
            for statement, values in batch.statements:
                database.sql.execute(statement, values)
            database.insert("passages", batch.passages)
            database.insert("texts", batch.texts)
            database.insert("words (rowid, text)", batch.words)


def _continues(now: list[str], before: list[str]) -> bool:
    """Tell whether snapshots only add to those that were indexed. The last may be replaced."""
    runs = [checkpoints.run_of(snapshot_id) for snapshot_id in now[: len(before)]]
    return now[: len(before) - 1] == before[:-1] and runs[len(before) - 1 :] == [
        checkpoints.run_of(before[-1])
    ]


def _digests(file: File) -> str:
    return " ".join(digest[:16] for digest in file.digests)


def _pieces(content: bytes) -> Iterator[str]:
    if b"\0" in content[:1024]:  # an image or a PDF
        return
    start = 0
    while start < len(content):
        end = start + PIECE_SIZE
        if end < len(content):
            end = max(content.rfind(b"\n", start, end), content.rfind(b" ", start, end)) + 1 or end
        yield content[start:end].decode("utf-8", "replace")
        start = end
