"""One small record a session: where its snapshots are, and what its files last looked like."""

from __future__ import annotations

import os

from archiver.format import keys
from archiver.state import home
from archiver.system import posix


def stamp(status: os.stat_result) -> list[int]:
    """Return what changes whenever a file does."""
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Head:
    def __init__(self, session: str) -> None:
        """Load the record of the session with this name in keys."""
        record = home.load("state", "sessions", session)
        self.session = session
        self.user: str | None = record.get("user")
        self.project: str | None = record.get("project")
        # The id that the next snapshot must sort after, whether or not the store still has it.
        self.newest: str = record.get("newest", "")
        self.transcript_path: str | None = record.get("transcript_path")
        self.stamps: dict[str, list[int]] = record.get("stamps", {})
        # When the transcript was last read, on the clock that never steps back.
        self.read_at: int = record.get("read_at", 0)
        # Why the store need not have the session: "pruned", "deleted" or "restored".
        self.away: str | None = record.get("away")

    def save(self) -> None:
        home.save(vars(self), "state", "sessions", self.session)

    def store_path(self, key: str) -> str:
        return home.path(
            "store", keys.session_prefix(keys.name_of(self.user or ""), self.session), key
        )

    def is_unchanged(self, stamps: dict[str, list[int]]) -> bool:
        """Tell whether these files are as they were when last saved, restored or pruned."""
        if not self.away and not os.path.exists(self.store_path(keys.manifest_key(self.newest))):
            return False
        # With nothing to compare the content with, a mere chmod must not bring a session back.
        compared = 2 if self.away else 3
        return all(
            self.stamps.get(name, [])[:compared] == stamps[name][:compared] for name in stamps
        )


def lock(session: str) -> posix.Lock:
    """Guard a session's head and its part of the store. Sessions share 256 lock files."""
    return home.lock("session-" + keys.short_hash(session, length=2))
