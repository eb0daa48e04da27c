"""The index's file: one for each archive, private, and safe to delete."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import zstandard

from archiver.format import keys
from archiver.reading.search import words
from archiver.state import home
from archiver.system import posix

_VERSION = 4
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY, user TEXT, name TEXT,
    snapshots TEXT,  -- the ids that are indexed; NULL while that is half done
    revision TEXT, agent TEXT, session_id TEXT, project TEXT, title TEXT, compactions TEXT
);
CREATE TABLE seen (
    session INTEGER, path TEXT,
    digests TEXT, size INTEGER,  -- the file's segments, and its whole lines, as last indexed
    fingerprints BLOB, PRIMARY KEY (session, path)
);
CREATE TABLE passages (
    id INTEGER PRIMARY KEY, session INTEGER, snapshot TEXT, kind TEXT, time TEXT,
    compactions INTEGER,  -- how many came before it; NULL in a sidecar
    sidecar TEXT
);
CREATE INDEX passages_by_session ON passages (session);
CREATE TABLE texts (id INTEGER PRIMARY KEY, text BLOB);
CREATE VIRTUAL TABLE words USING fts5(text, content='', tokenize='unicode61 remove_diacritics 2');
INSERT INTO words (words, rank)
    VALUES ('hashsize', 33554432), ('automerge', 16), ('crisismerge', 64);
"""
MAX_BATCH_ROWS = 4000  # SQLite takes 32,766 values in a statement


class Passage(NamedTuple):
    id: int
    session: int
    snapshot: str
    kind: str
    time: str | None
    compactions: int | None
    sidecar: str | None


def _path(archive_name: str) -> str:
    return home.path("cache", f"search-{keys.short_hash(archive_name)}.sqlite")


def exists(archive_name: str) -> bool:
    return os.path.exists(_path(archive_name))


def discard(archive_name: str) -> None:
    for suffix in ("", "-wal", "-shm"):
        posix.remove(_path(archive_name) + suffix)


def lock(archive_name: str) -> posix.Lock:
    return home.lock(f"search-{keys.short_hash(archive_name)}")


class Database:
    def __init__(self, archive_name: str) -> None:
        path = _path(archive_name)
        if not os.path.exists(path):
            discard(archive_name)  # a journal without its database would corrupt the next
            posix.make_folder(os.path.dirname(path))
            posix.write_file(path, [], durable=False)  # so that it has a private mode
        self.sql = sqlite3.connect(path, check_same_thread=False)
        version = self.sql.execute("PRAGMA user_version").fetchone()[0]
        if not version:
            self.sql.executescript(f"{_SCHEMA} PRAGMA user_version = {_VERSION}")
        elif version != _VERSION:
            self.close()
            raise sqlite3.DatabaseError("another release made this index")
        self.sql.executescript("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")
        self._compress = zstandard.ZstdCompressor(1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self.sql.close()

    def next_id(self, table: str) -> int:
        return int(self.sql.execute(f"SELECT coalesce(max(id), 0) + 1 FROM {table}").fetchone()[0])

    def pack(self, text: str) -> bytes:
        return self._compress(text.encode())

    def text(self, passage: int) -> str:
        [packed] = self.sql.execute("SELECT text FROM texts WHERE id = ?", [passage]).fetchone()
        try:
            return self._decompress(packed).decode()
        except (zstandard.ZstdError, UnicodeDecodeError) as error:
            raise sqlite3.DatabaseError(str(error)) from None

    def insert(self, table: str, rows: list[tuple[object, ...]] | list[Passage]) -> None:
        """Insert with one statement, during which other threads may run."""
        if rows:
            marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(rows))
            self.sql.execute(f"INSERT INTO {table} VALUES {marks}", list(chain.from_iterable(rows)))

    def forget(self, sessions: list[int], *, scrub: bool) -> None:
        """Remove sessions. Scrubbing also leaves none of their words in the file."""
        self.sql.execute(f"PRAGMA secure_delete = {'ON' if scrub else 'FAST'}")
        with self.sql:
            for session in sessions:
                self.sql.executemany(
                    "INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)",
                    self._indexed(session),
                )
                own = "SELECT id FROM passages WHERE session = ?"
                self.sql.execute(f"DELETE FROM texts WHERE id IN ({own})", [session])
                self.sql.execute("DELETE FROM passages WHERE session = ?", [session])
                self.sql.execute("DELETE FROM seen WHERE session = ?", [session])
                self.sql.execute("DELETE FROM sessions WHERE id = ?", [session])
            if scrub:
                self.sql.execute("INSERT INTO words (words) VALUES ('optimize')")
        if scrub:  # merging has also left old copies of words in pages that are now free
            self.sql.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")

    def _indexed(self, session: int) -> Iterator[tuple[int, str]]:
        own = self.sql.execute("SELECT id FROM passages WHERE session = ?", [session])
        for (passage,) in own.fetchall():
            yield passage, words.spaced(self.text(passage))
