"""Answering a query from each archive's index, after bringing it up to date."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from archiver.agents.rows import Kind
from archiver.errors import ArchiverError
from archiver.format import checkpoints, keys
from archiver.format.archive import Archive
from archiver.reading import listing
from archiver.reading.archives import Reader
from archiver.reading.listing import Filters, Listed
from archiver.reading.search import database
from archiver.reading.search.database import Database, Passage
from archiver.reading.search.words import Query
from archiver.state import home
from archiver.system import posix

RANKED_AT_ONCE = 2000
"""A word in more passages than this is ranked among the newest of them first."""
MAX_WORDS = 200
_COARSEST_FILE_TIME_NS = 2 * 10**9
_DISK_FAULTS = ("SQLITE_FULL", "SQLITE_IOERR")
_WEIGHTS = {Kind.PROMPT.value: 2.0, Kind.REPLY.value: 1.5}


@dataclass
class Hit:
    ref: str
    session_id: str
    project: str | None
    title: str | None
    date: str
    kind: str
    before_compaction: int | None
    sidecar: str | None
    snippet: str
    agent: str


class _Ranked(NamedTuple):
    rank: tuple[int, int, float]
    same: tuple[object, ...]
    """Equal for a passage and its masked copy."""
    hit: Hit


def search(
    reader: Reader, query: Query, filters: Filters, session: str | None, limit: int
) -> list[Hit]:
    if not query.words or len(query.words) > MAX_WORDS:
        raise ArchiverError(f"give from 1 to {MAX_WORDS} words to search for")
    name = reader.session(session).name if session else None
    here: set[tuple[str, str]] = set()
    if len(reader.archives) > 1:
        logs = reader.each(listing.whole_log, lambda archive: archive.is_local)
        here = {_run(item.entry.session, item.entry.id) for log in logs for item in log}

    def ask(archive: Archive) -> list[_Ranked]:
        one = _Search(reader, archive, filters, name, set() if archive.is_local else here)
        with database.lock(archive.name):
            try:
                return one.run(query, limit)
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorname", "").startswith(_DISK_FAULTS):
                    folder = home.path("cache")
                    raise ArchiverError(f"cannot write the index in {folder}: {error}") from None
                database.discard(archive.name)
                return one.run(query, limit)

    found: list[_Ranked] = []
    for answer in reader.each(ask):
        known = {ranked.same for ranked in found}
        found += [ranked for ranked in answer if ranked.same not in known]
    reader.require_an_answer(found)
    return [ranked.hit for ranked in sorted(found, key=lambda r: r.rank)][: limit or None]


def forget(archive: Archive, sessions: set[tuple[str, str]]) -> None:
    """Take removed sessions, by user and name, out of an archive's index."""
    with database.lock(archive.name):
        if database.exists(archive.name):
            try:
                with closing(Database(archive.name)) as index:
                    rows = index.sql.execute("SELECT id, user, name FROM sessions").fetchall()
                    gone = [number for number, *key in rows if tuple(key) in sessions]
                    if len(gone) > len(rows) / 2:  # indexing the rest again is less work
                        database.discard(archive.name)
                    elif gone:
                        index.forget(gone, scrub=True)
            except sqlite3.DatabaseError:
                database.discard(archive.name)


class _Search:
    def __init__(
        self,
        reader: Reader,
        archive: Archive,
        filters: Filters,
        name: str | None,
        skip: set[tuple[str, str]],
    ) -> None:
        self._reader, self._archive, self._filters, self._name = reader, archive, filters, name
        self._skip = skip

    def run(self, query: Query, limit: int) -> list[_Ranked]:
        with closing(Database(self._archive.name)) as self._index:
            scope = self._update()
            return list(islice(self._hits(query, scope), limit or None))

    def _update(self) -> dict[tuple[str, str], str] | None:
        """Return, by session, the newest snapshot that passes the filters; None for everything."""
        archive, filters, sql = self._archive, self._filters, self._index.sql
        everything = not filters and not self._name
        stamp = _log_stamp() if archive.is_local and everything else None
        if stamp and sql.execute("SELECT 1 FROM facts WHERE value = ?", [stamp]).fetchone():
            return None

        from archiver.reading.search.indexing import Catalogue, Indexer

        listed = sorted(
            listing.whole_log(archive, filters.user_name), key=lambda item: item.entry.id
        )
        catalogue: Catalogue = {}
        for item in listed:
            ids = catalogue.setdefault(_key(item), [])
            if item.entry.id not in ids[-1:]:
                ids.append(item.entry.id)
        revisions = {_key(item): "".join(item.entry.rewrites[-1:]) for item in listed}
        listed = [item for item in listed if self._name in (None, item.entry.session)]
        rows: Iterable[Listed] = listed
        if filters.project:
            rows = listing.with_projects(listed, self._reader.warn, is_whole_log=True)
        scope = {_key(item): item.entry.id for item in rows if filters.match(item.entry.snapshot)}
        wanted = {
            key: catalogue[key]
            for key in scope
            if not all(_run(key[1], snapshot_id) in self._skip for snapshot_id in catalogue[key])
        }
        indexer = Indexer(self._index, self._reader.warn_of, revisions)
        indexer.forget_all_but(catalogue, lambda user: filters.user_name in ("", user))
        if indexer.add(wanted, archive.session) and stamp:
            with sql:
                sql.execute("REPLACE INTO facts VALUES ('log', ?)", [stamp])
        return None if everything else scope

    def _hits(self, query: Query, scope: dict[tuple[str, str], str] | None) -> Iterator[_Ranked]:
        sql = self._index.sql
        join = ""
        if scope is not None:
            rows = sql.execute("SELECT id, user, name FROM sessions").fetchall()
            sql.execute("CREATE TEMP TABLE scope (number INTEGER PRIMARY KEY, through TEXT)")
            sql.executemany(
                "INSERT INTO scope VALUES (?, ?)",
                [(n, scope[u, s]) for n, u, s in rows if (u, s) in scope],
            )
            join = "CROSS JOIN scope ON number = session AND snapshot <= through"
        given: set[object] = set()
        for tier, expression in enumerate(query.expressions() or [""]):
            for window, ranked in enumerate(self._windows(expression, join)):
                for score, passage in ranked:
                    if passage.id in given:
                        continue
                    if not query.accepts(text := self._index.text(passage.id)):
                        continue
                    hit = self._hit(passage, query.snippet(text))
                    if (hit.ref, hit.snippet) not in given:
                        same = (hit.session_id, hit.date, hit.kind, hit.sidecar, len(text.encode()))
                        yield _Ranked((tier, window, score), same, hit)
                    given |= {passage.id, (hit.ref, hit.snippet)}

    def _windows(self, expression: str, join: str) -> Iterator[list[tuple[float, Passage]]]:
        """Yield the matches from newest to oldest, some at a time, each lot by relevance."""
        if expression:
            cursor = self._index.sql.execute(
                "SELECT bm25(words), passages.* FROM words CROSS JOIN passages ON id = words.rowid "
                f"{join} WHERE words MATCH ? ORDER BY words.rowid DESC",
                [expression],
            )
        else:  # only signs were typed, and the index has none
            cursor = self._index.sql.execute(
                f"SELECT -1, passages.* FROM passages {join} ORDER BY id DESC"
            )
        while rows := cursor.fetchmany(RANKED_AT_ONCE):
            scored = [(row[0] * _WEIGHTS.get(row[4], 1), Passage(*row[1:])) for row in rows]
            yield sorted(scored, key=lambda pair: pair[0])

    def _hit(self, passage: Passage, snippet: str) -> Hit:
        user, name, session_id, project, title, times, agent = self._index.sql.execute(
            "SELECT user, name, session_id, project, title, compactions, agent "
            "FROM sessions WHERE id = ?",
            [passage.session],
        ).fetchone()
        date, compactions = (
            passage.time or keys.timestamp(passage.snapshot),
            json.loads(times or "[]"),
        )
        earlier = passage.compactions
        if earlier is None:
            earlier = sum((moment or "") < date for moment in compactions)
        before = earlier + 1 if earlier < len(compactions) else None
        return Hit(
            f"{user}/{name}",
            session_id or name,
            project,
            title,
            date,
            passage.kind,
            before,
            passage.sidecar,
            snippet,
            agent,
        )


def _run(session: str, snapshot_id: str) -> tuple[str, str]:
    return session, checkpoints.run_of(snapshot_id)


def _key(item: Listed) -> tuple[str, str]:
    return item.entry.user, item.entry.session


def _log_stamp() -> str | None:
    """Return what changes whenever the local log does; None if it may still be changing unseen."""
    users = posix.names_in(home.path("store", keys.ROOT))
    logs = [home.path("store", keys.log_prefix(user)) for user in users]
    times = {
        log + day: os.stat(log + day).st_ctime_ns for log in logs for day in posix.names_in(log)
    }
    is_settled = time.time_ns() - max(times.values(), default=0) > _COARSEST_FILE_TIME_NS
    return keys.short_hash(times, length=32) if is_settled else None
