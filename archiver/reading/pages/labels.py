"""The words that the text and the page both use."""

from datetime import datetime
from typing import TYPE_CHECKING

from archiver.agents.rows import Entry, Kind
from archiver.system.text import count, one_line

if TYPE_CHECKING:
    from archiver.reading.story import Story

_SPEAKERS = {
    Kind.PROMPT: "User",
    Kind.THINKING: "Thinking",
    Kind.SUMMARY: "Summary",
    Kind.ERROR: "API error",
}


def speaker(entry: Entry, model_label: str) -> str:
    return one_line(_speaker(entry, model_label), 160)


def _speaker(entry: Entry, model_label: str) -> str:
    match entry.kind:
        case Kind.CALL:
            return entry.tool or "Tool"
        case Kind.RESULT if entry.subject:
            return f"Whole output, from {entry.subject}"
        case Kind.RESULT if entry.refused:
            return "Refused"
        case Kind.RESULT:
            return "Error" if entry.failed else "Result"
        case Kind.PEER:
            return f"From {entry.subject or 'another agent'}"
        case Kind.NOTE:
            return entry.subject or "Note"
        case Kind.PROMPT if entry.subject:
            return f"User, asked “{entry.subject}”"
    return _SPEAKERS.get(entry.kind, model_label)


def caveats(story: Story) -> list[str]:
    """Say what a view of a session leaves out."""
    view, found = story.view, []
    if view.compaction:
        found.append(f"It stops before compaction {view.compaction}.")
    if view.around:
        found.append("It shows one message whole, and its neighbours.")
    if not view.tools:
        found.append("Tools, thinking, notes and subagents are left out.")
    if story.secrets_masked:
        found.append(f"{count(story.secrets_masked, 'secret')} masked with asterisks.")
    elif view.mask:
        found.append("It is masked, and no secret was found.")
    return found


def time_zone() -> str:
    now = datetime.now().astimezone()
    return f"{now:%Z}, now UTC{now:%z}" if now.utcoffset() else f"{now:%Z}"


def local_time(timestamp: str | None) -> str:
    try:
        return datetime.fromisoformat(timestamp or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except ValueError, OverflowError, OSError:
        return ""
