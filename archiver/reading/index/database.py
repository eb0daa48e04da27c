"""The index's file: one for each archive, private, and safe to delete."""

import errno
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
import zstandard

from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.reading.index import blocks
from archiver.reading.index.blocks import Block, Packed
from archiver.reading.index.records import IndexedSession, Overview
from archiver.reading.tallying import Tally
from archiver.state import home
from archiver.system import disk

_VERSION = 6
_SCHEMA = """
CREATE TABLE log (key TEXT PRIMARY KEY, session INTEGER) WITHOUT ROWID;
CREATE INDEX log_by_session ON log (session);
CREATE TABLE listings (prefix TEXT PRIMARY KEY, last INTEGER, last_whole INTEGER);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, user TEXT, name TEXT,
    is_current INTEGER DEFAULT 0, has_failed INTEGER DEFAULT 0, overview BLOB,
    UNIQUE (user, name)
);
CREATE INDEX sessions_behind ON sessions (is_current) WHERE is_current = 0;
CREATE TABLE tallies (id INTEGER PRIMARY KEY, tally BLOB);
CREATE TABLE progress (id INTEGER PRIMARY KEY, progress BLOB);
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY, session INTEGER,
    shelf INTEGER, first_ns INTEGER, last_ns INTEGER, size INTEGER
);
CREATE INDEX blocks_by_session ON blocks (session, shelf);
CREATE TABLE contents (id INTEGER PRIMARY KEY, passages BLOB, texts BLOB);
CREATE VIRTUAL TABLE terms USING fts5(
    text, content='', tokenize='ascii', detail='none', columnsize=0
);
INSERT INTO terms (terms, rank) VALUES ('hashsize', 16777216);
INSERT INTO terms (terms, rank) VALUES ('automerge', 8);
"""
_CORRUPT = (sqlite3.DatabaseError, zstandard.ZstdError, msgspec.DecodeError)
_CANNOT_WRITE = (errno.EROFS, errno.EACCES, errno.EPERM, errno.ENOSPC, errno.EDQUOT)
_SQLITE_CANNOT_WRITE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")
_decode_overview = msgspec.msgpack.Decoder(Overview).decode


class Database:
    """One archive's index, open."""

    def __init__(self, archive: Archive, sql: sqlite3.Connection) -> None:
        self.archive, self.sql = archive, sql
        version = sql.execute("PRAGMA user_version").fetchone()[0]
        if not version:
            _create_tables(sql)
        elif version != _VERSION:
            raise sqlite3.DatabaseError("another release made this index")
        sql.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")

    def session(self, number: int) -> IndexedSession | None:
        return next(self.sessions("id = ?", number), None)

    def sessions(self, condition: str = "1", *values: object) -> Iterator[IndexedSession]:
        query = (
            f"SELECT id, user, name, overview FROM sessions WHERE overview NOT NULL AND {condition}"
        )
        for number, user, name, overview in self.sql.execute(query, values).fetchall():
            yield IndexedSession(self.archive, number, user, name, _decode_overview(overview))

    def is_empty(self) -> bool:
        return not self.sql.execute("SELECT 1 FROM sessions WHERE overview NOT NULL").fetchone()

    def tally(self, number: int) -> Tally:
        [packed] = self.sql.execute("SELECT tally FROM tallies WHERE id = ?", [number]).fetchone()
        return msgspec.msgpack.decode(packed, type=Tally)

    def put_record(self, table: str, column: str, session: int, record: bytes) -> None:
        """A huge session's records are tens of MB, and SQLite copies a bound value twice."""
        self.sql.execute(f"REPLACE INTO {table} VALUES (?, zeroblob(?))", [session, len(record)])
        with self.sql.blobopen(table, column, session) as blob:
            blob.write(record)

    def block(self, number: int) -> Block:
        columns = "shelf, first_ns, last_ns, size, passages, texts"
        query = f"SELECT {columns} FROM blocks JOIN contents USING (id) WHERE id = ?"
        return Block(*self.sql.execute(query, [number]).fetchone())

    def add_block(self, session: int, packed: Packed, *, may_merge: bool) -> None:
        """A turn adds little, so its text joins the session's last block while that is small."""
        if may_merge:
            last = "SELECT max(id), size FROM blocks WHERE session = ? AND shelf = ?"
            number, size = self.sql.execute(last, [session, packed.block.shelf]).fetchone()
            if number and size + packed.block.size < blocks.FULL_SIZE // 4:
                packed = blocks.merged(self._remove_block(number), packed.block)
        *head, passages, texts = packed.block
        insert = "INSERT INTO blocks VALUES (NULL, ?, ?, ?, ?, ?)"
        number = self.sql.execute(insert, [session, *head]).lastrowid
        self.sql.execute("INSERT INTO contents VALUES (?, ?, ?)", [number, passages, texts])
        self.sql.execute("INSERT INTO terms (rowid, text) VALUES (?, ?)", [number, packed.terms])

    def empty(self, session: int) -> None:
        """Remove all that was read of a session, so that it is read again from its start."""
        own = self.sql.execute("SELECT id FROM blocks WHERE session = ?", [session]).fetchall()
        for (number,) in own:
            self._remove_block(number)
        self.sql.execute("DELETE FROM tallies WHERE id = ?", [session])
        self.sql.execute("DELETE FROM progress WHERE id = ?", [session])
        self.sql.execute(
            "UPDATE sessions SET is_current = 0, overview = NULL WHERE id = ?", [session]
        )

    def scrub(self, sessions: set[int]) -> None:
        """Empty some sessions, and leave none of their words anywhere in the file."""
        with_text = {each for (each,) in self.sql.execute("SELECT DISTINCT session FROM blocks")}
        with self.sql:
            if with_text and with_text <= sessions:  # which spares reading each block
                self.sql.execute("INSERT INTO terms (terms) VALUES ('delete-all')")
                self.sql.execute("DELETE FROM blocks")
                self.sql.execute("DELETE FROM contents")
            for session in sessions:
                self.empty(session)
            if not with_text & sessions:
                return
            self.sql.execute("INSERT INTO terms (terms) VALUES ('optimize')")
        self.sql.execute("VACUUM")  # merging has left old copies of terms in pages that are free

    def _remove_block(self, number: int) -> Block:
        block = self.block(number)
        terms = blocks.terms_of(block.passages(), block.texts())
        self.sql.execute(
            "INSERT INTO terms (terms, rowid, text) VALUES ('delete', ?, ?)", [number, terms]
        )
        self.sql.execute("DELETE FROM blocks WHERE id = ?", [number])
        self.sql.execute("DELETE FROM contents WHERE id = ?", [number])
        return block


def _create_tables(sql: sqlite3.Connection) -> None:
    try:
        sql.executescript(
            f"PRAGMA page_size = 8192; BEGIN; {_SCHEMA} PRAGMA user_version = {_VERSION}; COMMIT"
        )
    except sqlite3.OperationalError as error:
        if "fts5" not in str(error):
            raise
        raise ArchiverError(
            f"this Python's SQLite {sqlite3.sqlite_version} lacks FTS5, which the index needs; "
            "install archiver with another Python, as `uv tool install --managed-python` does"
        ) from None


def _path(archive_name: str) -> str:
    return home.path("cache", f"search-{keys.short_hash(archive_name)}.sqlite")


def lock(archive_name: str, *, wait: bool = True) -> disk.Lock:
    return home.lock(f"search-{keys.short_hash(archive_name)}", wait=wait)


def exists(archive_name: str) -> bool:
    return os.path.exists(_path(archive_name))


def discard(archive_name: str) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        disk.remove(_path(archive_name) + suffix)


def use[T](archive: Archive, work: Callable[[Database], T]) -> T:
    """Call `work` with an archive's index. Where that cannot be written, it gets a copy."""
    try:
        with lock(archive.name):
            return use_locked(archive, work)
    except OSError as error:
        if error.errno not in _CANNOT_WRITE or home.path("store") in str(error.filename):
            raise
    except sqlite3.DatabaseError as error:
        if not _cannot_write(error):
            raise
    try:
        with closing(_temporary_copy(archive)) as sql:
            return work(Database(archive, sql))
    except sqlite3.DatabaseError as error:
        raise ArchiverError(f"cannot write the index in {home.path('cache')}: {error}") from None


def use_locked[T](archive: Archive, work: Callable[[Database], T]) -> T:
    """Like `use`, for a caller that holds the lock. A damaged index is made again."""
    try:
        with closing(_connect(archive.name)) as sql:
            return work(Database(archive, sql))
    except _CORRUPT as error:
        if _cannot_write(error):
            raise
    discard(archive.name)
    with closing(_connect(archive.name)) as sql:
        return work(Database(archive, sql))


def _cannot_write(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_SQLITE_CANNOT_WRITE)


def _connect(archive_name: str) -> sqlite3.Connection:
    path = _path(archive_name)
    if not os.path.exists(path):
        discard(archive_name)  # a journal without its database would corrupt the next
        disk.make_folder(os.path.dirname(path))
        disk.write_file(path, [], durable=False)  # so that it has a private mode
    return sqlite3.connect(path, timeout=60)


def _temporary_copy(archive: Archive) -> sqlite3.Connection:
    with suppress(*_CORRUPT), ExitStack() as on_failure:
        copy = on_failure.enter_context(closing(sqlite3.connect("")))
        address = Path(_path(archive.name)).as_uri() + "?mode=ro"
        with closing(sqlite3.connect(address, uri=True, timeout=60)) as original:
            original.backup(copy)
        Database(archive, copy)
        on_failure.pop_all()
        return copy
    return sqlite3.connect("")
