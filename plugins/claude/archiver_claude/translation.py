"""The client's rows in archiver's terms."""

import re
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import msgspec

from archiver.agents.rows import Compaction, Row, Speaker, Usage
from archiver.system.lenient_json import decode
from archiver_claude import conversation, rows

T = TypeVar("T")

_TRANSCRIPT_PATH = re.compile(rb"/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")


class _Lazy(Generic[T]):
    """Decodes a row's content only for the reader that wants it."""

    __slots__ = ("_read", "_row")

    def __init__(self, read: Callable[[rows.Row], Iterator[T]], row: rows.Row) -> None:
        self._read, self._row = read, row

    def __iter__(self) -> Iterator[T]:
        return self._read(self._row)


class _Environment(msgspec.Struct, rename="camel"):
    working_directory: str | None = None


def translate(own: rows.Row) -> Row:
    row = Row(
        id=own.uuid,
        time=own.timestamp,
        entries=_Lazy(conversation.entries, own),
        folder=own.cwd,
        title=own.summary,
        session_id=own.session_id,
        is_subagents=bool(own.is_sidechain),
    )
    if own.type == "assistant":
        _add_reply(row, own)
    elif own.type == "user":
        row.speaker, row.is_summary = Speaker.USER, bool(own.is_compact_summary)
        if row.is_summary and own.message:
            named = _TRANSCRIPT_PATH.findall(own.message.content)
            row.continues = named[-1].decode() if named else None
    if own.attachment and own.attachment.type == "environment":
        environment = decode(own.attachment.snapshot, _Environment)
        row.workspace = environment.working_directory if environment else None
    if own.is_boundary:
        facts = own.compact_metadata or rows.Compaction()
        row.compaction = Compaction(facts.trigger, facts.pre_tokens)
    return row


def _add_reply(row: Row, own: rows.Row) -> None:
    message = own.message
    if not message or message.model == "<synthetic>":
        row.speaker = Speaker.CLIENT
        return
    row.speaker, row.changed_files = Speaker.MODEL, _Lazy(conversation.changed_files, own)
    if usage := own.usage:
        row.usage = Usage(usage.read, usage.written, message.id, message.model)
