"""Bringing an index up to date, by reading only the segments that it has not seen."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache, partial
from typing import TYPE_CHECKING

import msgspec

from archiver.errors import ArchiverError
from archiver.format import checkpoints, keys, log
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.reading import listing
from archiver.reading.archives import Archives
from archiver.reading.index import database, following
from archiver.reading.index.database import Database
from archiver.reading.index.records import Progress
from archiver.reading.listing import Filters, Listed
from archiver.system import progress

if TYPE_CHECKING:
    from archiver.reading.index.extracting import Finished


type Behind = dict[int, list[Listed]]
"""By a session's number, its log entries, oldest first."""

_BYTES_PER_SECOND = 100_000_000
_COMMIT_SECONDS = 2
_MOST_ERRORS_TOLD = 5
_MOST_CLOCK_ERROR_NS = 2 * keys.DAY_NS


def consult[T](
    archives: Archives, filters: Filters, name: str | None, ask: Callable[[Database], T]
) -> list[T]:
    """Update each archive's index as far as the filters and a session's name need, and ask it."""

    @cache
    def runs_here() -> set[tuple[str, str]]:
        local = (archive for archive in archives.archives if archive.is_local)
        return {_run(item) for archive in local for item in listing.whole_log(archive)}

    def update_and_ask(index: Database) -> T:
        following.follow(index, filters.user_name)
        is_empty = index.is_empty()
        behind = _wanted(_behind(index, name), filters, archives.warn, is_whole_log=is_empty)
        if behind and not index.archive.is_local:
            behind = _worth_fetching(behind, filters, runs_here())
        errors = _read(index, behind)
        if errors and isinstance(errors[0], KeyNeeded) and index.is_empty():
            raise errors[0]
        for error in errors[:_MOST_ERRORS_TOLD]:
            archives.warn_of(error)
        return ask(index)

    return archives.each(lambda archive: database.use(archive, update_and_ask))


def keep_current(archive: Archive) -> None:
    """Update an index that nobody is waiting for. What failed before is left for who asks."""

    def update(index: Database) -> None:
        following.follow(index, "")
        _read(index, _behind(index, None, "NOT has_failed"))

    # One worker at most waits for the lock, and it will see whatever the others would have.
    with ExitStack() as held:
        with database.lock(f"{archive.name} next", wait=False) as is_next:
            if not is_next:
                return
            held.enter_context(database.lock(archive.name))
        database.use_locked(archive, update)


def forget(archive: Archive, removed: set[tuple[str, str]]) -> None:
    """Take sessions, by user and name, out of an archive's index."""

    def scrub(index: Database) -> None:
        rows = index.sql.execute("SELECT id, user, name FROM sessions").fetchall()
        gone = {number for number, user, name in rows if (user, name) in removed}
        if len(gone) > len(rows) / 2:  # reading the rest again is less work
            index.sql.close()
            database.discard(archive.name)
        else:
            index.sql.executemany("DELETE FROM log WHERE session = ?", zip(gone))
            index.sql.executemany("DELETE FROM sessions WHERE id = ?", zip(gone))
            index.scrub(gone)

    with database.lock(archive.name):
        try:
            if database.exists(archive.name):
                database.use_locked(archive, scrub)
        except sqlite3.DatabaseError:  # the disk is full
            database.discard(archive.name)


def _behind(index: Database, name: str | None, condition: str = "1") -> Behind:
    query = (
        "SELECT session, key FROM sessions CROSS JOIN log ON session = id "
        f"WHERE is_current = 0 AND {condition} AND name = coalesce(?, name) ORDER BY key"
    )
    found: Behind = {}
    for number, key in index.sql.execute(query, [name]):
        if entry := log.parse(key):
            found.setdefault(number, []).append(Listed(index.archive, entry))
    return found


def _wanted(behind: Behind, filters: Filters, warn: listing.Warn, *, is_whole_log: bool) -> Behind:
    newest = [entries[-1] for entries in behind.values()]
    if filters.project:
        newest = list(listing.with_projects(newest, warn, is_whole_log=is_whole_log))
    return {
        number: behind[number]
        for number, (_, entry) in zip(behind, newest, strict=True)
        if filters.match_session(entry.user, entry.snapshot.agent, entry.snapshot.project)
    }


def _worth_fetching(behind: Behind, filters: Filters, runs_here: set[tuple[str, str]]) -> Behind:
    """Leave out what the local store has too, and what was saved before the period began."""
    earliest = filters.period_ns[0] - _MOST_CLOCK_ERROR_NS
    return {
        number: entries
        for number, entries in behind.items()
        if keys.time_of(entries[-1].entry.id) >= earliest
        and not runs_here.issuperset(map(_run, entries))
    }


def _run(item: Listed) -> tuple[str, str]:
    return item.entry.session, checkpoints.run_of(item.entry.id)


def _read(index: Database, behind: Behind) -> list[ArchiverError]:
    """Read these sessions into the index, and return what could not be read."""
    if not behind:
        return []
    from archiver.reading.index.extracting import Finished, IndexJob, extract
    from archiver.system import processes

    sql, jobs, errors = index.sql, list[IndexJob](), list[ArchiverError]()
    for number, entries in behind.items():
        entry, earlier = entries[-1].entry, _earlier_work(index, number, entries)
        size = 0 if earlier else entry.snapshot.size
        jobs.append(IndexJob(number, entry.user, entry.session, entry.id, size, *earlier))
    continued, committed = {job.number for job in jobs if job.progress}, time.monotonic()
    results = processes.spread(
        partial(extract, index.archive), jobs, lambda job: 0.001 + job.size / _BYTES_PER_SECOND
    )
    with sql, closing(results), progress.bar("indexing", len(jobs), " sessions") as advance:
        for number, result in results:
            if isinstance(result, Finished):
                _finish(index, number, result)
                errors += result.errors
                advance(1)
            else:
                # Without its progress, a session that is cut short here is read again.
                sql.execute("DELETE FROM progress WHERE id = ?", [number])
                index.add_block(number, result, may_merge=number in continued)
            if time.monotonic() - committed > _COMMIT_SECONDS:
                sql.commit()
                committed = time.monotonic()
    return errors


def _earlier_work(index: Database, number: int, entries: list[Listed]) -> tuple[bytes, ...]:
    """Return a session's progress and tally. If they cannot be built on, empty the session."""
    query = "SELECT progress, tally FROM progress JOIN tallies USING (id) WHERE id = ?"
    if found := index.sql.execute(query, [number]).fetchone():
        before = msgspec.msgpack.decode(found[0], type=Progress).snapshot_ids
        if _only_add_to(before, checkpoints.unheld(item.entry.id for item in entries)):
            return tuple(found)
    index.empty(number)
    return ()


def _only_add_to(before: list[str], now: list[str]) -> bool:
    """Tell whether snapshots go on from those that were read, of which the last may be replaced."""
    *settled, last = before
    if len(now) < len(before) or now[: len(settled)] != settled:
        return False
    return checkpoints.run_of(now[len(settled)]) == checkpoints.run_of(last)


def _finish(index: Database, number: int, end: Finished) -> None:
    """A session with an error can be searched as far as it was read, and is tried again."""
    sql = index.sql
    if not end.overview:
        index.empty(number)
    else:
        index.put_record("tallies", "tally", number, end.tally)
        index.put_record("progress", "progress", number, end.progress)
    if end.errors:
        sql.execute("DELETE FROM progress WHERE id = ?", [number])
    sql.execute(
        "UPDATE sessions SET is_current = ?, has_failed = ?, overview = ? WHERE id = ?",
        [not end.errors, bool(end.errors), end.overview, number],
    )
