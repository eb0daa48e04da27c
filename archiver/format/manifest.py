"""The manifest: the object whose writing commits a snapshot."""

import re
from datetime import datetime
from typing import Annotated

import msgspec

from archiver.agents.names import DEFAULT_AGENT
from archiver.format import keys
from archiver.format.cutting import MAX_SEGMENT_SIZE, MAX_SNAPSHOT_SIZE
from archiver.format.snapshot import TAGS, Snapshot, ref_of

FORMAT = 1
MAX_MANIFEST_SIZE = 16 << 20

_Figure = (
    Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    | Annotated[float, msgspec.Meta(ge=0, le=2**53)]
    | None
)
_CLIMBS = re.compile(r"(?:\A|/)\.{0,2}(?:/|\Z)|[\\\0]")


class Segment(msgspec.Struct, frozen=True, omit_defaults=True):
    """A piece of a file: its key, its size, and its size when compressed."""

    key: Annotated[str, msgspec.Meta(pattern=rf"\A{keys.SEGMENT}\Z")]
    size: Annotated[int, msgspec.Meta(ge=1, le=MAX_SEGMENT_SIZE)]
    stored: Annotated[int, msgspec.Meta(ge=0, le=2 * MAX_SEGMENT_SIZE)] | None = None

    @property
    def digest(self) -> str:
        return keys.segment_digest(self.key)


class File(msgspec.Struct, frozen=True):
    """A transcript or a sidecar, as the segments that make it up."""

    path: Annotated[str, msgspec.Meta(max_length=4096)]
    size: int
    segments: list[Segment]

    def __post_init__(self) -> None:
        if _CLIMBS.search(self.path):
            raise ValueError(f"the path {self.path[:200]!r} reaches outside its session")
        if self.size != sum(segment.size for segment in self.segments):
            raise ValueError(f"the size of {self.path[:200]!r} is not that of its segments")

    @classmethod
    def of(cls, path: str, segments: list[Segment]) -> File:
        return cls(path, sum(segment.size for segment in segments), segments)

    @property
    def digests(self) -> list[str]:
        return [segment.digest for segment in self.segments]


class Folders(msgspec.Struct, frozen=True):
    """Where a session has been."""

    projects: frozenset[str] = frozenset()
    """Where it began, and where it was resumed."""
    visited: frozenset[str] = frozenset()
    """Other folders that it passed through."""

    def __or__(self, other: Folders) -> Folders:
        return Folders(self.projects | other.projects, self.visited | other.visited)

    @property
    def all(self) -> frozenset[str]:
        return self.projects | self.visited


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """What a snapshot is, and which segments make up its files."""

    format: int = FORMAT
    id: Annotated[str, msgspec.Meta(pattern=rf"\A{keys.SNAPSHOT_ID}\Z")]
    created: str
    agent: str = DEFAULT_AGENT
    user: str
    session_id: str
    project: str | None = None
    cwd: str | None = None
    transcript_path: str | None = None
    title: str | None = None
    event: str | None = None
    agent_id: str | None = None
    trigger: str | None = None
    custom_instructions: str | None = None
    token_source: str | None = None
    masked: int = 0
    redacted: bool = False
    token_count: _Figure = None
    context_window_size: _Figure = None
    usage_percent: _Figure = None
    auto_compact_threshold: _Figure = None
    last_active: str | None = None
    capture_id: str | None = None
    machine: str | None = None
    folders: Folders | None = None
    copied_from: str | None = None
    files: Annotated[list[File], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        if not datetime.fromisoformat(self.created).tzinfo:
            raise ValueError("`created` has no time zone")
        if self.size > MAX_SNAPSHOT_SIZE:
            raise ValueError(f"its files are over the limit of {MAX_SNAPSHOT_SIZE >> 30} GiB")

    @property
    def transcript(self) -> File:
        return self.files[0]

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def segments(self) -> list[Segment]:
        return [segment for file in self.files for segment in file.segments]

    @property
    def snapshot(self) -> Snapshot:
        names = ("user", "project", "created", "event", "agent", *TAGS)
        return Snapshot(
            ref=ref_of(self.user, self.session_id, self.id),
            size=self.transcript.size,
            **{name: getattr(self, name) for name in names},
        )


class NewerFormat(ValueError):
    """A later release wrote this manifest, so it must not be taken for damage and replaced."""


class _FormatOnly(msgspec.Struct):
    """The one field that a manifest has in every format."""

    format: int


def encode(manifest: Manifest) -> bytes:
    data = msgspec.json.encode(manifest, order="deterministic")
    decode(data)  # never commit what a reader would refuse
    return data


def decode(data: bytes) -> Manifest:
    """Return a manifest that is safe to act on, or raise ValueError."""
    if len(data) > MAX_MANIFEST_SIZE:
        raise ValueError(f"it is over the limit of {MAX_MANIFEST_SIZE >> 20} MiB")
    try:
        version = msgspec.json.decode(data, type=_FormatOnly).format
        if version != FORMAT:
            raise NewerFormat(f"it is in format {version}, not {FORMAT}; upgrade archiver")
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)[:500]) from None
