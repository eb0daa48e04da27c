"""A transcript's rows in archiver's own terms. Everything that reads a session reads these."""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum

import msgspec

PIECE_SIZE = 1 << 16
"""Longer text should come in pieces, so that a huge row is never decoded all at once."""


class Kind(StrEnum):
    """What a piece of the conversation is."""

    PROMPT = "prompt"
    """The user's own words."""
    REPLY = "reply"
    THINKING = "thinking"
    CALL = "call"
    RESULT = "result"
    SUMMARY = "summary"
    PEER = "peer"
    """What another agent, or a background task, told this one."""
    ERROR = "error"
    """A request to the model that failed."""
    NOTE = "note"
    """Text that the client wrote."""


class Speaker(StrEnum):
    """Whose turn a row is. A tool's result is in the user's."""

    USER = "user"
    MODEL = "model"
    CLIENT = "client"
    """The client wrote a reply in the model's place."""


class Edit(msgspec.Struct, gc=False):
    """A change that a call makes to a file. For a file that is written whole, `before` is empty."""

    path: str
    before: str = ""
    after: str = ""


class Entry(msgspec.Struct, gc=False):
    """A piece of the conversation."""

    kind: Kind
    text: str
    tool: str | None = None
    failed: bool = False
    continued: bool = False
    """True for each piece of a long text but its first."""
    call_id: str | None = None
    """The same for a call and its result."""
    refused: bool = False
    """True for the result of a call that the user did not allow."""
    subject: str | None = None
    """The question that a prompt answers, or who wrote a peer's message or a note."""
    edits: Sequence[Edit] = ()
    image: str | None = None
    """A picture, as a `data:` URL."""


class Usage(msgspec.Struct, gc=False):
    """The tokens of one request."""

    read: int
    written: int
    request_id: str | None = None
    """Rows with the same one are counted once."""
    model: str | None = None
    window: int | None = None
    context: int | None = None
    """The context's size after the request, where that is not `read + written`."""

    @property
    def context_size(self) -> int:
        return self.context or self.read + self.written


class Compaction(msgspec.Struct, gc=False):
    """What a row leaves out is taken from the hook, and from the last request before it."""

    trigger: str | None = None
    tokens: int | None = None


class Row(msgspec.Struct, kw_only=True, gc=False):
    """Something that a line of a transcript says. Every field is optional."""

    id: str | None = None
    """A row whose id has been met is a repeat, and is left out of the history."""
    parent: str | None = None
    """The id of the row that it goes on from, or "" if it starts the conversation afresh."""
    time: str | None = None
    speaker: Speaker | None = None
    entries: Iterable[Entry] = ()
    """It may be lazy, but must give the same each time."""
    usage: Usage | None = None
    compaction: Compaction | None = None
    folder: str | None = None
    """Where the row was written. `exclude` and `projects` are judged by this."""
    workspace: str | None = None
    """The folder that the client told the model it works in, where `folder` may be untrue."""
    git_branch: str | None = None
    title: str | None = None
    """What to call a session that has no prompt."""
    session_id: str | None = None
    subagent: str | None = None
    """The name of the subagent whose row it is. An agent may keep those in the parent's file."""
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


type Parse = Callable[[bytes], list[Row]]
"""Gives the rows on a line."""


def is_bookkeeping(rows: list[Row]) -> bool:
    """Tell whether a line's rows are what a client writes even when nobody says anything."""
    return bool(rows) and all(entry.kind is Kind.NOTE for row in rows for entry in row.entries)
