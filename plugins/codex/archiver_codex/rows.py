"""A rollout's rows in archiver's terms.

Prompts and replies are taken from events, because response items mix them with injected context.
"""

import re
from typing import Any

from archiver import Compaction, Edit, Entry, Kind, Row, Speaker, Usage
from archiver.agents.values import entries_of, number, record, records, spelled_out, text

_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add|Update|Delete) File: (.+)$", re.MULTILINE)
_SPOKEN = {
    "user_message": (Speaker.USER, Kind.PROMPT),
    "UserMessage": (Speaker.USER, Kind.PROMPT),
    "agent_message": (Speaker.MODEL, Kind.REPLY),
    "AgentMessage": (Speaker.MODEL, Kind.REPLY),
}


def rows_on(line: bytes) -> list[Row]:
    if not (own := record(line)):
        return []
    payload, kind = record(own.get("payload")), own.get("type")
    row = Row(time=text(own.get("timestamp")) or None)
    if kind in ("session_meta", "turn_context"):
        row.folder = row.workspace = text(payload.get("cwd")) or None
        row.git_branch = text(record(payload.get("git")).get("branch")) or None
        if base := text(record(payload.get("history_base")).get("thread_id")):
            row.speaker, row.is_summary, row.continues = Speaker.CLIENT, True, base
    elif kind == "compacted":
        row.compaction = Compaction()
        row.entries = entries_of(Kind.SUMMARY, text(payload.get("message")))
    elif kind == "event_msg":
        _read_event(row, payload)
    elif kind == "response_item":
        _read_item(row, payload)
    return [row]


def _read_event(row: Row, event: dict[str, Any]) -> None:
    if event.get("type") == "item_completed":
        event = record(event.get("item"))
    if spoken := _SPOKEN.get(text(event.get("type"))):
        row.speaker, kind = spoken
        row.entries = entries_of(kind, text(event.get("message")) or _texts(event.get("content")))
        if kind is Kind.PROMPT:  # a provider may give every reply the same id
            row.id = text(event.get("id")) or None
    elif event.get("type") in ("error", "stream_error"):
        row.entries = entries_of(Kind.ERROR, text(event.get("message")))
    elif event.get("type") == "token_count":
        row.usage = _usage(record(event.get("info")))


def _usage(info: dict[str, Any]) -> Usage | None:
    last = record(info.get("last_token_usage"))
    if not (read := number(last.get("input_tokens"))):  # an estimate, made after a compaction
        return None
    # The event is repeated whenever the rate limits change, with the same running total.
    running_total = spelled_out(info.get("total_token_usage")) or None
    window = number(info.get("model_context_window")) or None
    return Usage(read, number(last.get("output_tokens")), running_total, window=window)


def _read_item(row: Row, item: dict[str, Any]) -> None:
    kind, call_id = text(item.get("type")), text(item.get("call_id")) or None
    if kind == "reasoning":
        row.speaker = Speaker.MODEL
        row.entries = entries_of(Kind.THINKING, _texts(item.get("summary")))
    elif kind.endswith("_call"):
        row.speaker, row.entries = Speaker.MODEL, _call(item, call_id)
    elif kind.endswith("_output"):
        row.speaker, row.entries = Speaker.USER, _result(item, call_id)


def _call(item: dict[str, Any], call_id: str | None) -> list[Entry]:
    given = item.get("arguments") or item.get("input") or item.get("action")
    arguments = spelled_out(record(given) or given)
    tool = text(item.get("name")) or item["type"].removesuffix("_call")
    return entries_of(Kind.CALL, arguments or " ", tool, call_id=call_id, edits=_edits(arguments))


def _result(item: dict[str, Any], call_id: str | None) -> list[Entry]:
    output = text(item.get("output")) or _texts(item.get("output"))
    wrapped = text(record(output).get("output"))  # as older versions wrote it
    return entries_of(Kind.RESULT, wrapped or output or " ", call_id=call_id)


def _edits(patch: str) -> list[Edit]:
    _, *parts = _PATCHED_FILE.split(patch.partition("\n*** End Patch")[0])
    edits = []
    for path, changes in zip(parts[::2], parts[1::2], strict=True):
        lines = changes.split("\n")
        before = "\n".join(line[1:] for line in lines if line.startswith(("-", " ")))
        after = "\n".join(line[1:] for line in lines if line.startswith(("+", " ")))
        edits.append(Edit(path, before, after))
    return edits


def _texts(parts: object) -> str:
    return "\n".join(text(p.get("text")) or f"[{text(p.get('type'))}]" for p in records(parts))
