"""Making a rollout that Codex resumes with the user's own settings, and with no other file."""

import json
import os
import time
import uuid
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import archiver
from archiver.agents.contract import Read
from archiver.agents.names import is_uuid
from archiver.agents.values import number, record, text
from archiver.system.span import lines
from archiver_codex import paths, settings

# Codex takes its sandbox, approvals and folders from a rollout. So only what is named here is kept.
_HEADER_FIELDS = (
    "id session_id parent_thread_id timestamp originator cli_version source thread_source "
    "agent_nickname base_instructions instructions history_mode multi_agent_version context_window"
).split()
_EVENTS = (
    "user_message agent_message agent_reasoning item_completed task_started task_complete "
    "turn_aborted context_compacted thread_rolled_back token_count"
).split()
_COMPACTION_FIELDS = ("message", "replacement_history")

type Json = dict[str, Any]


class _ThreadFile(NamedTuple):
    """The stretch of one file that belongs to a thread."""

    read: Read
    first_line: int
    end_ordinal: float


def restore(saved: archiver.SavedSession, session_id: str) -> archiver.Restoration:
    new_ids = {saved.session_id: session_id}
    threads: list[tuple[str, Read]] = []
    for read in saved.sidecars.values():
        read_lines = partial(_lines_of, read)
        if old_id := text(_header(read_lines).get("id")):
            threads.append((new_ids.setdefault(old_id, str(uuid.uuid4())), read_lines))
    # Following the bases now means that a missing one is found before anything is written.
    files = [
        archiver.RestoredFile(
            _path_for(new_id), partial(_rollout, saved, _parts(saved, read), new_id, new_ids)
        )
        for new_id, read in [*threads, (session_id, saved.lines)]
    ]
    return archiver.Restoration(files, f"codex resume {session_id}")


def _lines_of(read_blocks: Read) -> Iterator[bytes]:
    return lines(read_blocks())


def _path_for(thread_id: str) -> str:
    name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{thread_id}.jsonl")
    return os.path.join(paths.config_folder(), "sessions", *name.split("/"))


def _header(read: Read) -> Json:
    return record(record(next(iter(read()), b"")).get("payload"))


def _parts(saved: archiver.SavedSession, read: Read) -> list[_ThreadFile]:
    """Return a thread's files, oldest first. A fork or a revert has only its own rows."""
    start, header = 0, {}
    for index, line in enumerate(read()):  # a full history has each of a thread's files in turn
        if b'"history_base"' in line and (row := record(line)).get("type") == "session_meta":
            start, header = index, record(row.get("payload"))
    parts = [_ThreadFile(read, start, float("inf"))]
    while base := record(header.get("history_base")):
        thread_id, end = text(base.get("thread_id")), number(base.get("end_ordinal_exclusive"))
        began = text(header.get("timestamp"))
        earlier = (each for each in saved.transcripts_of(thread_id) if _began(each) < began)
        if not (found := next(earlier, None)):
            raise archiver.ArchiverError(
                f"this session goes on from {thread_id}, which is not in the archive; "
                "save that one too, or read this one with `archiver show`"
            )
        parts.insert(0, _ThreadFile(found, 0, end))
        header = _header(found)
    return parts


def _began(read: Read) -> str:
    return text(_header(read).get("timestamp"))


def _rollout(
    saved: archiver.SavedSession,
    parts: list[_ThreadFile],
    thread_id: str,
    new_ids: dict[str, str],
) -> Iterator[bytes]:
    read, start, _ = parts[-1]
    first = record(next(islice(read(), start, None), b""))
    header = record(first.get("payload"))
    header = {name: header[name] for name in _HEADER_FIELDS if name in header}
    header |= {"id": thread_id, "cwd": saved.project}
    header["model_provider"] = text(settings.config().get("model_provider")) or "openai"
    opening = {"timestamp": first.get("timestamp"), "type": "session_meta", "payload": header}
    old_ids = list(filter(is_uuid, new_ids))  # replacing any other text could change the JSON
    for ordinal, row in enumerate(_rows(opening, parts, saved.is_full)):
        if "ordinal" in first:
            row["ordinal"] = ordinal
        line = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
        for old_id in old_ids:
            line = line.replace(old_id, new_ids[old_id])
        yield line.encode() + b"\n"


def _rows(opening: Json, parts: list[_ThreadFile], is_full: bool) -> Iterator[Json]:
    yield opening
    for index, (read, start, _) in enumerate(parts):
        end = min(part.end_ordinal for part in parts[index:])
        for row in map(record, islice(read(), start, None)):
            if number(row.get("ordinal")) < end and _is_conversation(row, is_full):
                if row["type"] == "compacted":
                    own = record(row.get("payload"))
                    row["payload"] = {name: own[name] for name in _COMPACTION_FIELDS if name in own}
                yield row


def _is_conversation(row: Json, is_full: bool) -> bool:
    if row.get("type") != "event_msg":
        return row.get("type") in ("response_item", "compacted")
    event = record(row.get("payload")).get("type")
    # With its count, a full context would be compacted at once.
    return event in _EVENTS and not (is_full and event == "token_count")
