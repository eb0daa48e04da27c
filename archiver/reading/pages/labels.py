"""The words that the text and the page both use."""

from datetime import datetime

from archiver.agents.rows import Entry, Kind
from archiver.system.text import one_line

_SPEAKERS = {
    Kind.PROMPT: "User",
    Kind.THINKING: "Thinking",
    Kind.SUMMARY: "Summary",
    Kind.NOTE: "Note",
    Kind.CALL: "Tool",
    Kind.RESULT: "Result",
}


def speaker(entry: Entry, model_label: str) -> str:
    usual = "Error" if entry.failed else _SPEAKERS.get(entry.kind, model_label)
    return one_line(entry.tool or usual, 80)


def local_time(timestamp: str | None) -> str:
    try:
        return datetime.fromisoformat(timestamp or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError):
        return ""
