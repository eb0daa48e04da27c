"""sqlite:///PATH keeps a whole archive in one SQLite file."""

import json
import os
import re
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import archiver

SCHEME = "sqlite://"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS objects (key TEXT PRIMARY KEY, tags TEXT NOT NULL, data BLOB NOT NULL)
"""
_REFUSALS = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_NOTADB", "SQLITE_PERM", "SQLITE_ERROR")


class SqliteStorage(archiver.Storage):
    """One row an object, behind one connection."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def put(self, key: str, data: bytes, tags: Mapping[str, str]) -> None:
        with self._transaction(create=True) as database:
            database.execute(_SCHEMA)
            database.execute(
                "REPLACE INTO objects VALUES (?, ?, ?)", (key, json.dumps(dict(tags)), data)
            )

    def get(self, key: str) -> bytes:
        with self._transaction() as database:
            row = database.execute("SELECT data FROM objects WHERE key = ?", (key,)).fetchone()
        if not row:
            raise archiver.NotFound(f"{key} is not in {self._path}")
        return bytes(row[0])

    def list(self, prefix: str) -> Iterable[str]:
        query = "SELECT key FROM objects WHERE key >= ? AND key < ?"
        with self._transaction() as database:
            return [key for (key,) in database.execute(query, (prefix, prefix + "\U0010ffff"))]

    def delete(self, key: str) -> None:
        if self._path.exists():
            with self._transaction() as database:
                database.execute("DELETE FROM objects WHERE key = ?", (key,))

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _transaction(self, *, create: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._connect(create)
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                refused = error.sqlite_errorname.startswith(_REFUSALS)
                kind = archiver.AccessDenied if refused else archiver.StorageError
                raise kind(f"{self._path}: {error}") from error

    def _connect(self, create: bool) -> sqlite3.Connection:
        if not self._path.exists():
            if not create:  # a mistyped path must not read as an empty archive
                raise archiver.NotFound(f"there is no file {self._path}; check the path")
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))
        connection = sqlite3.connect(self._path, timeout=10, check_same_thread=False)
        connection.execute("PRAGMA secure_delete = ON")
        if not self._path.stat().st_size:
            connection.execute(_SCHEMA)
        return connection


@archiver.hookimpl
def archiver_open_storage(url: str, options: Mapping[str, Any]) -> archiver.Storage | None:
    if not url.startswith(SCHEME):
        return None
    path = Path(re.sub("^/(?=[A-Za-z]:)", "", url.removeprefix(SCHEME))).expanduser()
    if not path.is_absolute():
        raise archiver.AccessDenied("give the file's full path, as in sqlite:///data/archive.db")
    return SqliteStorage(path)
