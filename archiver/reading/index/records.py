"""What the index keeps of each session, beside its text."""

from typing import NamedTuple

import msgspec

from archiver.format import checkpoints
from archiver.format.archive import Archive
from archiver.format.stored_session import StoredSession
from archiver.reading.messages import Cursor
from archiver.reading.tallying import PastCompaction


class SnapshotFigures(msgspec.Struct, array_like=True):
    """A snapshot, as far as filters ask about it."""

    id: str
    trigger: str | None
    usage_percent: float | None


class Overview(msgspec.Struct, array_like=True):
    """A session in brief. Its times are 0 if nothing was said in it."""

    session_id: str
    user: str
    agent: str
    project: str | None
    title: str | None
    git_branch: str | None
    first_ns: int
    last_ns: int
    prompts: int
    compactions: list[PastCompaction]
    rewound: set[str]
    snapshots: list[SnapshotFigures]
    bytes_saved: int
    """The size of its files, as its newest snapshot has them."""
    bytes_stored: int


class IndexedSession(NamedTuple):
    """A session in one archive's index."""

    archive: Archive
    number: int
    user: str
    name: str
    overview: Overview

    @property
    def ref(self) -> str:
        return f"{self.user}/{self.name}"

    @property
    def stored(self) -> StoredSession:
        return self.archive.session(self.user, self.name)

    @property
    def runs(self) -> set[str]:
        return {checkpoints.run_of(saved.id) for saved in self.overview.snapshots}


class FileProgress(msgspec.Struct, array_like=True):
    """One of a session's files, as it was when it was last read."""

    digests: str = ""
    size: int = 0
    """The size of its whole lines."""
    seen: bytes = b""
    cursor: Cursor = msgspec.field(default_factory=Cursor)


class Progress(msgspec.Struct, array_like=True):
    """How far a session has been read, so that the next pass reads only what is new."""

    snapshot_ids: list[str] = []
    files: dict[str, FileProgress] = {}
    """By path. The transcript's is empty."""
    title: str | None = None
    first_prompt: str = ""
    first_message: str = ""
