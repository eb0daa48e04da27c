"""The client's rows in archiver's terms."""

import re
from collections.abc import Iterator

import msgspec

from archiver.agents.rows import Compaction, Entry, Row, Speaker, Usage
from archiver.system.lenient_json import decode
from archiver_claude import conversation, rows

_TRANSCRIPT_PATH = re.compile(rb"[/\\]([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.jsonl")


class _Entries:
    """Decodes a row's content only for the reader that wants it."""

    __slots__ = ("_row",)

    def __init__(self, row: rows.ClientRow) -> None:
        self._row = row

    def __iter__(self) -> Iterator[Entry]:
        return conversation.entries(self._row)


class _Environment(msgspec.Struct, rename="camel"):
    """What the client told the model of its surroundings."""

    working_directory: str | None = None


def translate(own: rows.ClientRow) -> list[Row]:
    row = Row(
        id=own.uuid,
        parent=own.parent_uuid,
        time=own.timestamp,
        folder=own.cwd,
        git_branch=own.git_branch,
        title=own.summary,
        session_id=own.session_id,
    )
    if own.is_sidechain:
        row.subagent = own.agent_id or "subagent"
    if own.type in conversation.SPEAKING_TYPES:
        row.entries = _Entries(own)
    if own.type == "assistant":
        _add_reply(row, own)
    elif own.type == "user":
        _add_turn(row, own)
    elif own.attachment and own.attachment.type == "environment":
        environment = decode(own.attachment.snapshot, _Environment)
        row.workspace = environment.working_directory if environment else None
    elif own.is_boundary:
        _add_compaction(row, own)
    elif own.data and own.data.type == "agent_progress":
        return [row, *_subagents_rows(own.data)]
    return [row]


def _add_reply(row: Row, own: rows.ClientRow) -> None:
    message = own.message
    if not message or message.model == "<synthetic>":
        row.speaker = Speaker.CLIENT
        return
    row.speaker = Speaker.MODEL
    if usage := own.usage:
        row.usage = Usage(usage.read, usage.written, message.id, message.model)
        for step in usage.iterations or []:
            if step.type != "advisor_message" and 0 < step.read + step.written < 2**40:
                row.usage.context = step.read + step.written


def _add_turn(row: Row, own: rows.ClientRow) -> None:
    row.speaker, row.parent = Speaker.USER, own.parent_uuid or ""
    if own.is_compact_summary and own.message:
        named = _TRANSCRIPT_PATH.findall(own.message.content)
        row.is_summary, row.continues = True, named[-1].decode() if named else None


def _add_compaction(row: Row, own: rows.ClientRow) -> None:
    facts = own.compact_metadata or rows.CompactMetadata()
    row.compaction = Compaction(facts.trigger, facts.pre_tokens)
    # An automatic one may name a row from before the prompt that it keeps.
    if facts.trigger == "manual":
        row.parent = own.logical_parent_uuid


def _subagents_rows(progress: rows.AgentProgress) -> list[Row]:
    found = []
    for own in rows.parse(bytes(progress.message)):
        if own.message:
            own.is_sidechain, own.agent_id = True, progress.agent_id
            found += translate(own)
    return found
