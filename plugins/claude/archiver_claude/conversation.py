"""Who said what in a row."""

from collections.abc import Iterable, Iterator

import msgspec

from archiver.agents.rows import Entry, Kind
from archiver.agents.values import entries_of, record, spelled_out, text
from archiver.system.lenient_json import decode
from archiver_claude import blocks
from archiver_claude.rows import Attachment, ClientRow, Origin

SPEAKING_TYPES = frozenset(["user", "assistant", "attachment", "system"])
_FILE_NOTES = {
    "file": "Attached",
    "compact_file_reference": "Read before the compaction:",
    "edited_text_file": "Changed outside the conversation:",
    "opened_file_in_ide": "Open in the editor:",
}


def entries(row: ClientRow) -> Iterator[Entry]:
    if row.message and row.type in ("user", "assistant"):
        return blocks.entries(row.message.content, _kind_of_text(row), row.tool_use_result)
    if row.attachment:
        return iter(_attachment(row.attachment))
    return iter(_system(row) if row.type == "system" else ())


def _kind_of_text(row: ClientRow) -> Kind:
    if row.type == "assistant":
        if row.is_api_error_message:
            return Kind.ERROR
        return Kind.NOTE if row.message and row.message.model == "<synthetic>" else Kind.REPLY
    if row.is_compact_summary:
        return Kind.SUMMARY
    if _is_from_peer(row.origin):
        return Kind.PEER
    return Kind.NOTE if row.is_meta or row.prompt_source == "system" else Kind.PROMPT


def _is_from_peer(origin: Origin | None) -> bool:
    return origin is not None and origin.kind not in (None, "human")


def _attachment(attachment: Attachment) -> Iterable[Entry]:
    """Lists of tools and skills, and other reminders that only the model gets, are left out."""
    name = attachment.type or ""
    if name == "queued_command":  # it came while the model worked
        kind = Kind.NOTE if attachment.is_meta else Kind.PROMPT
        if _is_from_peer(attachment.origin) or attachment.command_mode == "task-notification":
            kind = Kind.PEER
        return blocks.entries(attachment.prompt, kind)
    if name.startswith("hook_"):
        said = attachment.content, attachment.message, attachment.blocking_error, attachment.stderr
        hook = f"Hook {attachment.hook_name or ''}".strip()
        return entries_of(Kind.NOTE, "\n".join(filter(None, map(_spelled, said))), subject=hook)
    if name == "goal_status":
        words = "\n".join(filter(None, [attachment.condition, attachment.reason]))
        return entries_of(Kind.NOTE, words, subject="Goal")
    if name in _FILE_NOTES and attachment.filename:
        return entries_of(Kind.NOTE, f"{_FILE_NOTES[name]} {attachment.filename}")
    return ()


def _system(row: ClientRow) -> Iterable[Entry]:
    if row.is_boundary:
        return ()
    if row.subtype == "api_error":
        return entries_of(Kind.ERROR, _api_error(record(decode(row.error, object))))
    if row.subtype == "stop_hook_summary":
        return entries_of(Kind.NOTE, _spelled(row.hook_errors), subject="Hook Stop")
    return blocks.entries(row.content, Kind.NOTE)


def _api_error(error: dict[str, object]) -> str:
    status = spelled_out(error.get("status"))
    while inner := record(error.get("error")):
        error = inner
    return f"{status} {text(error.get('message'))}".strip() or "The request failed."


def _spelled(value: msgspec.Raw) -> str:
    return spelled_out(decode(value, object))
