"""A session's rows in archiver's terms.

The file is a log of edits, in which a message is written again whenever it changes. So each part of
a message is a row with an id of its own, and what an edit removes stays in the history.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

from archiver import Compaction, Edit, Entry, Kind, Row, Speaker, Usage
from archiver.agents.activity import time_ns
from archiver.agents.values import entries_of, number, record, records, spelled_out, text
from archiver_gemini import paths

_INJECTED = re.compile(r"\s*<(session_context|hook_context)>.*?</\1>\s*", re.DOTALL)
_WORKSPACES = re.compile(r"\*\*Workspace Directories:\*\*\n((?:  - .*\n)+)")
_SUMMARY = re.compile(r"\s*(?:```\w*\s*)?<(?:scratchpad|state_snapshot)>")
_EDITING_TOOLS = ("write_file", "replace")
_COPYING_NS = 10**9

type Json = dict[str, Any]


class Parser:
    """Reads one file's lines in order."""

    def __init__(self) -> None:
        self._compacted_ns = 0
        self._document: list[bytes] | None = None

    def __call__(self, line: bytes) -> list[Row]:
        if self._document is not None or opens_document(line):
            return self._continue_document(line)
        if not (own := record(line)):
            return []
        listed = own.get("messages") or record(own.get("$set")).get("messages")
        rows = list(self._rows_of(records(listed) or [own]))
        if listed or "$patch" in own:  # either ends a compaction
            self._compacted_ns = 0
        # Each version of a message is a line of its own in the full history.
        version = f"{text(own['id'])}/{len(line)}" if "id" in own else None
        if listed:
            version = f"{len(line)}/{text(record(own.get('$set')).get('lastUpdated'))}"
        return [*rows, Row(id=version)]

    def _continue_document(self, line: bytes) -> list[Row]:
        """Old versions wrote one indented document."""
        self._document = self._document or []
        self._document.append(line)
        if not line.startswith(b"}"):
            return []
        whole, self._document = record(b"".join(self._document)), None
        return list(self._rows_of(records(whole.get("messages"))))

    def _rows_of(self, messages: Iterable[Json]) -> Iterator[Row]:
        for message in messages:
            time = text(message.get("timestamp")) or None
            # A compaction writes the messages that it keeps again, at once and under new ids.
            if self._compacted_ns and 0 <= time_ns(time) - self._compacted_ns < _COPYING_NS:
                continue
            for row in _message_rows(message):
                row.time = time
                if row.compaction:
                    self._compacted_ns = time_ns(time)
                yield row


def opens_document(line: bytes) -> bool:
    return line.removeprefix(codecs.BOM_UTF8).strip() == b"{"


def _message_rows(message: Json) -> Iterator[Row]:
    own_id, content = text(message.get("id")), message.get("content")
    parts = records(content) or [{"text": content}]
    said = "\n".join(
        text(part["text"]) for part in parts if part.get("text") and "thought" not in part
    )
    if said == paths.STOCK_REPLY:  # it shows here only if the summary lacked its usual tags
        yield Row(id=own_id or None, compaction=Compaction())
    elif message.get("type") == "user":
        yield from _user_rows(own_id, said)
        yield from _results(parts)
    elif message.get("type") == "gemini":
        yield from _model_rows(own_id, said, message)
    elif message.get("type") in ("error", "warning", "info"):
        kind = Kind.ERROR if message["type"] == "error" else Kind.NOTE
        yield Row(id=own_id or None, entries=entries_of(kind, said))


def _user_rows(own_id: str, said: str) -> Iterator[Row]:
    if _SUMMARY.match(said):
        summary = entries_of(Kind.SUMMARY, said)
        yield Row(id=own_id or None, compaction=Compaction(), entries=summary, is_summary=True)
        return
    if said.startswith("<session_context>"):
        for listed in _WORKSPACES.findall(said):
            first, *others = (line[4:] for line in listed.splitlines())
            yield Row(folder=first, workspace=first)
            yield from (Row(folder=folder) for folder in others)
    if prompt := _INJECTED.sub("", said):
        yield Row(id=own_id or None, speaker=Speaker.USER, entries=entries_of(Kind.PROMPT, prompt))


def _model_rows(own_id: str, said: str, message: Json) -> Iterator[Row]:
    def row(row_id: str, entries: list[Entry]) -> Row:
        return Row(id=row_id if own_id else None, speaker=Speaker.MODEL, entries=entries)

    for index, thought in enumerate(records(message.get("thoughts"))):
        whole = f"{text(thought.get('subject'))}\n{text(thought.get('description'))}".strip()
        yield row(f"{own_id}/thought {index}", entries_of(Kind.THINKING, whole))
    if said:
        yield row(own_id, entries_of(Kind.REPLY, said))
    tokens, model = record(message.get("tokens")), text(message.get("model"))
    if read := number(tokens.get("input")):
        window = 256_000 if model.startswith("gemma") else 1_048_576
        yield Row(usage=Usage(read, number(tokens.get("output")), own_id or None, model, window))
    for call in records(message.get("toolCalls")):
        yield row(f"{own_id}/call {text(call.get('id'))}", _call_entries(call))
        yield from _results(records(call.get("result")))


def _call_entries(call: Json) -> list[Entry]:
    tool, arguments, edits = text(call.get("name")), record(call.get("args")), []
    if tool in _EDITING_TOOLS and (path := text(arguments.get("file_path"))):
        after = text(arguments.get("new_string") or arguments.get("content"))
        edits = [Edit(path, text(arguments.get("old_string")), after)]
    call_id = text(call.get("id")) or None
    return entries_of(Kind.CALL, spelled_out(arguments) or " ", tool, call_id=call_id, edits=edits)


def _results(parts: list[Json]) -> Iterator[Row]:
    """A result is in its call's message, and again in the user's next."""
    for part in parts:
        if result := record(part.get("functionResponse")):
            response, call_id = record(result.get("response")), text(result.get("id"))
            output = text(response.get("output")) or spelled_out(response) or " "
            entries = entries_of(
                Kind.RESULT, output, failed="error" in response, call_id=call_id or None
            )
            yield Row(id=call_id and f"result {call_id}", speaker=Speaker.USER, entries=entries)
