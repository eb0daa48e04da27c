"""A capture: a session's files as a hook or a `save` saw them, on their way to being sealed."""

import json
from typing import NamedTuple

import msgspec

from archiver.agents.names import DEFAULT_AGENT
from archiver.format import cutting
from archiver.format.manifest import Segment
from archiver.state.sessions import Stamp
from archiver.system import disk
from archiver.system.span import Span, lines

SAVE = "save"
"""The event of a capture that no hook made."""


class CapturedFile(msgspec.Struct):
    """A file: the stored segments that it starts with, and the size of the rest."""

    path: str
    base: list[Segment]
    size: int
    numbers: tuple[int, int, int] = msgspec.field(name="stamp")

    @property
    def stamp(self) -> Stamp:
        return Stamp(*self.numbers)


class Header(msgspec.Struct, kw_only=True):
    """All of a capture but its bytes. A ticket's first line is this, as JSON."""

    agent: str = DEFAULT_AGENT
    session_id: str
    transcript_path: str
    user: str
    project: str | None
    time: int
    capture_id: str = msgspec.field(name="nonce")
    """The end of the snapshot's id, by which a second sealing finds the first."""
    event: str
    parts: list[CapturedFile]
    began: int = 0
    ended: int = 0
    """Times of `perf_counter_ns` around the moment at which the files were measured."""
    trigger: str | None = None
    cwd: str | None = None
    agent_id: str | None = None
    custom_instructions: str | None = None
    figures: dict[str, int | float | None] = {}
    hook_folder: str | None = None
    """The project that the client ran the hook for."""
    destinations: list[str] = []
    """The ids of those that were in force. Sealing decides which of them get the snapshot."""
    environment_url: str | None = msgspec.field(default=None, name="extra_url")
    secrets: list[str] = []
    """Fingerprints of the secrets in the environment. Sealing keeps those that the rows hold."""
    pinned_user: str | None = None
    is_copy: bool = False
    """True for a file that is not the client's own, and may be older than what is stored."""
    is_awaited: bool = False
    """True if the hook waits for the upload, so that a checkpoint must go at once."""
    awaits_late_rows: bool = False
    """True if the hook could not hand the open transcript over, so sealing must open it."""
    is_dated: bool = False
    is_named: bool = False


class Capture(NamedTuple):
    header: Header
    remainders: list[Span]
    """For each part, the bytes after its base."""


def read_ticket(descriptor: int) -> Capture:
    """Raise ValueError for a ticket that no hook wrote."""
    rest = Span.whole(descriptor)
    line = next(lines(rest.blocks()), b"")
    header = msgspec.convert(json.loads(line), Header)
    rest, remainders = rest.after(len(line)), []
    for part in header.parts:
        if part.size > rest.size:
            raise ValueError("it is cut short")
        remainders.append(rest.first(part.size))
        rest = rest.after(part.size)
    # Late rows follow the last part. A crash may have torn them.
    if remainders:
        remainders[-1].size += cutting.whole_lines(rest).size
    return Capture(header, remainders)


def header_of(ticket: str) -> Header | None:
    """Return None if a ticket has been sealed meanwhile, or is damaged."""
    try:
        with open(disk.open_regular(ticket), "rb") as file:
            return read_ticket(file.fileno()).header
    except (OSError, ValueError):
        return None
