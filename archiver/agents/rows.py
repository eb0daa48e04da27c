"""A transcript's rows in archiver's own terms. Everything that reads a session reads these."""

from collections.abc import Callable, Iterable
from enum import StrEnum

import msgspec

PIECE_SIZE = 1 << 16
"""Longer text should come in pieces, so that a huge row is never decoded all at once."""


class Kind(StrEnum):
    """What a piece of the conversation is."""

    PROMPT = "prompt"
    REPLY = "reply"
    THINKING = "thinking"
    CALL = "call"
    RESULT = "result"
    SUMMARY = "summary"
    NOTE = "note"
    """Text that the client, not the user, put in a user's turn."""


class Speaker(StrEnum):
    """Whose turn a row is. A tool's result is in the user's."""

    USER = "user"
    MODEL = "model"
    CLIENT = "client"
    """The client wrote a reply in the model's place."""


class Entry(msgspec.Struct, gc=False):
    """A piece of the conversation."""

    kind: Kind
    text: str
    tool: str | None = None
    failed: bool = False
    continued: bool = False
    """True for each piece of a long text but its first."""


class Usage(msgspec.Struct, gc=False):
    """The tokens of one request. Together they are the size of the context after it."""

    read: int
    written: int
    request_id: str | None = None
    """Rows with the same one are counted once."""
    model: str | None = None
    window: int | None = None


class Compaction(msgspec.Struct, gc=False):
    """What a row leaves out is taken from the hook, and from the last request before it."""

    trigger: str | None = None
    tokens: int | None = None


class Row(msgspec.Struct, kw_only=True, gc=False):
    """Something that a line of a transcript says. Every field is optional."""

    id: str | None = None
    """A row whose id has been met is a repeat, and is left out of the history."""
    time: str | None = None
    speaker: Speaker | None = None
    entries: Iterable[Entry] = ()
    """It may be lazy, but must give the same each time."""
    changed_files: Iterable[str] = ()
    usage: Usage | None = None
    compaction: Compaction | None = None
    folder: str | None = None
    """Where the row was written. `exclude` and `projects` are judged by this."""
    workspace: str | None = None
    """The folder that the client told the model it works in, where `folder` may be untrue."""
    title: str | None = None
    """What to call a session that has no prompt."""
    session_id: str | None = None
    is_subagents: bool = False
    """True for a subagent's row, which an agent may keep in its parent's file."""
    is_summary: bool = False
    """True if the row stands for earlier conversation."""
    continues: str | None = None
    """The session that such a row comes from."""

    @property
    def is_said(self) -> bool:
        """Tell a prompt, a real reply or a compaction from the client's bookkeeping."""
        if self.speaker is Speaker.MODEL or self.compaction:
            return True
        return any(entry.kind is Kind.PROMPT for entry in self.entries)


Parse = Callable[[bytes], list[Row]]
"""Gives the rows on a line."""


def is_bookkeeping(rows: list[Row]) -> bool:
    """Tell whether a line's rows are what a client writes even when nobody says anything."""
    return bool(rows) and all(entry.kind is Kind.NOTE for row in rows for entry in row.entries)
