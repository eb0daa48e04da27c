"""A capture: a session's files as a hook or a `save` saw them, on their way to being sealed."""

import json
from typing import Any, NamedTuple

import msgspec

from archiver.capture.header import Header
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
        return Stamp(self.numbers)


class Capture(NamedTuple):
    """A session's files as a hook or a `save` saw them."""

    header: Header
    remainders: list[Span]
    """For each part, the bytes after its base."""


def read_ticket(descriptor: int) -> Capture:
    """Raise ValueError for a ticket that no hook wrote."""
    rest = Span.whole(descriptor)
    line = next(lines(rest.blocks()), b"")
    record = msgspec.convert(json.loads(line), dict[str, Any])
    record["parts"] = msgspec.convert(record.get("parts"), list[CapturedFile])
    header = Header.of_record(record)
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
    except OSError, ValueError:
        return None
