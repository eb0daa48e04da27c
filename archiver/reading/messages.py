"""A history's rows as messages: each with an id, and each result with its tool's name."""

from collections.abc import Iterable, Iterator
from posixpath import basename

import msgspec

from archiver.agents.branches import Branches, mark_of
from archiver.agents.names import is_subagent
from archiver.agents.rows import PIECE_SIZE, Entry, Kind, Row
from archiver.format.manifest import Segment
from archiver.reading.history import Line
from archiver.reading.session import Session

ID_LENGTH = 12
_MOST_OPEN_CALLS = 1000


class Message(msgspec.Struct, gc=False):
    """A row that has text, token figures or a compaction."""

    id: str
    row: Row
    entries: list[Entry]
    snapshot_id: str
    """The first snapshot that has it."""


class Cursor(msgspec.Struct, array_like=True):
    """What reading one file has learnt so far. It can be stored, and read on from."""

    branches: Branches = msgspec.field(default_factory=Branches)
    rows_without_id: int = 0
    open_calls: dict[str, str | None] = {}
    """By a call's id, its tool's name."""
    git_branch: str | None = None

    def rewound(self) -> set[str]:
        return {mark.hex()[:ID_LENGTH] for mark in self.branches.rewound()}


def id_of(row_id: str) -> str:
    """Return a message's id, which is the same in every copy and fork of its session."""
    return mark_of(row_id).hex()[:ID_LENGTH]


def id_of_file(session: Session, path: str) -> str:
    return id_of(f"{session.name} {path}")


def subagent_name(path: str) -> str:
    return basename(path).removesuffix(".jsonl").removeprefix("agent-")


def messages(
    session: Session, lines: Iterable[Line], path: str | None, cursor: Cursor
) -> Iterator[Message]:
    """Yield the messages on the lines of the transcript, or of the subagent's file at `path`."""
    with_own_file = {subagent_name(each) for each in session.sidecar_paths if is_subagent(each)}
    for line in lines:
        for row in line.rows:
            if not path and row.subagent in with_own_file:
                continue
            entries = list(row.entries)
            cursor.git_branch = row.git_branch or cursor.git_branch
            cursor.branches.add(row, entries)
            if not (entries or row.usage or row.compaction):
                continue
            _name_tools(entries, cursor.open_calls)
            if path or row.subagent:
                _credit_parent(entries)
            if not (row_id := row.id):
                cursor.rows_without_id += 1
                row_id = f"{session.name} {path} {cursor.rows_without_id}"
            yield Message(id_of(row_id), row, entries, line.snapshot_id)


def _name_tools(entries: list[Entry], open_calls: dict[str, str | None]) -> None:
    tool = None
    for entry in entries:
        if entry.kind is Kind.RESULT:
            if entry.call_id in open_calls:
                tool = open_calls.pop(entry.call_id)
            entry.tool = entry.tool or tool
        elif entry.call_id:
            if len(open_calls) > _MOST_OPEN_CALLS:
                open_calls.clear()
            open_calls[entry.call_id] = entry.tool


def _credit_parent(entries: list[Entry]) -> None:
    """A subagent's prompts are its parent's words. Only the reason for a refusal is the user's."""
    if entries and entries[0].kind is not Kind.RESULT:
        for entry in entries:
            if entry.kind is Kind.PROMPT:
                entry.kind, entry.subject = Kind.PEER, "the main agent"


def is_text_file(path: str) -> bool:
    """Tell a sidecar that may hold a tool's long output, or a plan."""
    return not is_subagent(path) and not path.endswith(".meta.json")


def text_pieces(session: Session, segments: list[Segment]) -> Iterator[str]:
    """Yield a file's text, cut between words. An image or a PDF has none."""
    for content in session.read(segments):
        if b"\0" in content[:1024]:
            continue
        start = 0
        while start < len(content):
            end = start + PIECE_SIZE
            if end < len(content):
                gap = max(content.rfind(b"\n", start, end), content.rfind(b" ", start, end))
                end = gap + 1 or end
            yield content[start:end].decode("utf-8", "replace")
            start = end
