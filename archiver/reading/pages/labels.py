"""The words that the text and the page both use."""

from datetime import datetime

from archiver_claude.conversation import Entry, Kind

from archiver.system.text import one_line

_SPEAKERS = {
    Kind.PROMPT: "User",
    Kind.REPLY: "Claude",
    Kind.THINKING: "Thinking",
    Kind.SUMMARY: "Summary",
    Kind.NOTE: "Note",
    Kind.CALL: "Tool",
    Kind.RESULT: "Result",
}


def speaker(entry: Entry) -> str:
    return one_line(entry.tool or ("Error" if entry.failed else _SPEAKERS[entry.kind]), 80)


def local_time(timestamp: str | None) -> str:
    try:
        return datetime.fromisoformat(timestamp or "").astimezone().strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError):
        return ""
