"""Keeping the index's copy of the log up to date, listing as little as will do."""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from archiver.format import keys, log
from archiver.format.archive import Archive
from archiver.reading.index.database import Database
from archiver.state import home
from archiver.system import disk

LONG_LOG = 5000
"""With more entries than this, a destination's log is listed whole only once a day."""
_OVERLAP_NS = 2 * keys.DAY_NS
_COARSEST_FILE_TIME_NS = 2 * 10**9
_AFTER_ANY_KEY = "\x7f"


class _LogListing(NamedTuple):
    """The keys that are now under a prefix, from `start` on."""

    prefix: str
    start: str
    keys: Iterable[str]


def follow(index: Database, user: str) -> None:
    """Note which sessions have changed, and forget those that are gone or were written again."""
    archive, sql = index.archive, index.sql
    known = {prefix: rest for prefix, *rest in sql.execute("SELECT * FROM listings")}
    if archive.is_local:
        listings, now = _changed_days(archive, known)
    else:
        listings, now = _users_logs(index, user, known)
    with sql:
        changed, rewritten = set[int](), set[int]()
        for listing in listings:
            for key, session in _apply(index, listing):
                changed.add(session)
                if key.endswith(log.REWRITTEN):
                    rewritten.add(session)
        gone = {number for number in changed if not _has_entries(index, number)}
        sql.executemany("UPDATE sessions SET is_current = 0 WHERE id = ?", zip(changed))
        if now != known:
            sql.execute("DELETE FROM listings")
            rows = [(prefix, *times) for prefix, times in now.items()]
            sql.executemany("INSERT INTO listings VALUES (?, ?, ?)", rows)
        if gone or rewritten:
            sql.executemany("DELETE FROM log WHERE session = ?", zip(gone))
            sql.executemany("DELETE FROM sessions WHERE id = ?", zip(gone))
            index.scrub(gone | rewritten)


def _changed_days(
    archive: Archive, known: dict[str, list[int]]
) -> tuple[list[_LogListing], dict[str, list[int]]]:
    """In the local store, a day's folder has a new time whenever its entries change."""
    now = {}
    for user in disk.names_in(home.path("store", keys.ROOT)):
        folder = home.path("store", keys.log_prefix(user))
        for day in disk.names_in(folder):
            try:
                status = os.stat(folder + day)
            except FileNotFoundError:
                continue
            changed = max(status.st_mtime_ns, status.st_ctime_ns)
            is_settled = abs(time.time_ns() - changed) > _COARSEST_FILE_TIME_NS
            now[f"{keys.log_prefix(user)}{day}/"] = [changed if is_settled else 0, 0]
    listings = [
        _LogListing(prefix, prefix, archive.storage.list(prefix))
        for prefix in sorted(known | now)
        if known.get(prefix) != now.get(prefix) or not now[prefix][0]
    ]
    return listings, now


def _users_logs(
    index: Database, only_user: str, known: dict[str, list[int]]
) -> tuple[list[_LogListing], dict[str, list[int]]]:
    archive, sql, began = index.archive, index.sql, time.time_ns()
    is_long = bool(sql.execute(f"SELECT 1 FROM log LIMIT 1 OFFSET {LONG_LOG}").fetchone())
    marks = {key for (key,) in sql.execute("SELECT key FROM log WHERE session IS NULL")}

    def list_log(user: str) -> _LogListing:
        prefix = keys.log_prefix(user)
        last, last_whole = known.get(prefix, [0, 0])
        if is_long and 0 <= began - last_whole < keys.DAY_NS:
            since = keys.day(last - _OVERLAP_NS)
            recent = list(archive.log_keys(user, since))
            if all(key in marks for key in recent if key.endswith(log.BACKDATED)):
                return _LogListing(prefix, log.start_of(user, since), recent)
        return _LogListing(prefix, prefix, list(archive.log_keys(user)))

    users = archive.chosen_users(only_user)
    listings = list(archive.map(list_log, users))
    now = dict(known) if only_user else {}
    for prefix, start, _ in listings:
        now[prefix] = [began, began if start == prefix else known[prefix][1]]
    return listings + [_LogListing(prefix, prefix, []) for prefix in known.keys() - now], now


def _apply(index: Database, listing: _LogListing) -> list[tuple[str, int]]:
    """Return each key that has come or gone, with its session's number."""
    sql, listed = index.sql, set(listing.keys)
    in_range = "SELECT key, session FROM log WHERE key > ? AND key < ?"
    known = dict(sql.execute(in_range, [listing.start, listing.prefix + _AFTER_ANY_KEY]))
    removed = [(key, known[key]) for key in known.keys() - listed]
    sql.executemany("DELETE FROM log WHERE key = ?", [(key,) for key, _ in removed])
    user, added = listing.prefix.split("/")[1], list[tuple[str, int | None]]()
    for key in sorted(listed - known.keys()):
        if name := log.session_of(key):
            added.append((key, _number_of(index, user, name)))
        elif key.endswith(log.BACKDATED):
            added.append((key, None))
    sql.executemany("REPLACE INTO log VALUES (?, ?)", added)
    return [(key, session) for key, session in (*removed, *added) if session]


def _number_of(index: Database, user: str, name: str) -> int:
    index.sql.execute("INSERT OR IGNORE INTO sessions (user, name) VALUES (?, ?)", [user, name])
    query = "SELECT id FROM sessions WHERE user = ? AND name = ?"
    return int(index.sql.execute(query, [user, name]).fetchone()[0])


def _has_entries(index: Database, session: int) -> bool:
    own = index.sql.execute("SELECT key FROM log WHERE session = ?", [session])
    return any(not key.endswith(log.REWRITTEN) for (key,) in own.fetchall())
