"""The tags that the client puts around its own text, before or after the user's or a tool's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from archiver.agents.rows import Entry, Kind
from archiver.agents.values import entries_of

_IN_TURNS = (
    r"(?:local-)?command-[a-z]+|bash-[a-z]+|ide_[a-z_]+|[a-z-]+-hook|system-reminder"
    r"|user-memory-input|[a-z]+-notification|(?:teammate|cross-session|agent)-message|channel"
)
_IN_RESULTS = (
    r"system-reminder|tool_use_error|persisted-output|sandbox_violations|retrieval_status|usage"
)
_ANY_TAG = re.compile(rf"</?(?:{_IN_TURNS}|tools-used-before-summary)(?: [^<>]*)?>\n?")
_FIELD = re.compile(r"(?m)^[ \t]*<([a-z][a-z_-]*)>")
_SENDER = re.compile(r'(?:teammate_id|from|source)="([^"]*)"')
_CLIENTS_SENTENCE = re.compile(
    r"\s*(?:\[Request interrupted|Caveat: The messages below|Stop hook feedback:"
    r"|Read the output file to retrieve|Full transcript available at:)"
)
_SUMMARY_START = "This session is being continued from a previous conversation"
_MOST_TAGS = 100
_SETTINGS_COMMANDS = frozenset(
    "add-dir agents cd clear color compact config context copy cost effort exit export fast help "
    "hooks ide login logout mcp memory model output-style permissions plugin quit rename resume "
    "rewind sandbox status tag theme usage vim".split()
)


class Tagged(NamedTuple):
    """A stretch of text. Outside the client's tags, `name` is empty."""

    name: str
    text: str
    attributes: str = ""


class Tags:
    """Some of the client's tags. One in the middle of a text was typed or quoted, and stays."""

    def __init__(self, names: str) -> None:
        self.opening = re.compile(rf"\s*<({names})( [^<>]*)?>")
        self._closing = re.compile(rf"</({names})>\s*\Z")

    def split(self, text: str) -> list[Tagged]:
        before: list[Tagged] = []
        after: list[Tagged] = []
        while len(before) < _MOST_TAGS and (match := self.opening.match(text)):
            inside, closed, rest = text[match.end() :].partition(f"</{match[1]}>")
            if not closed:
                break
            before.append(Tagged(match[1], inside, match[2] or ""))
            text = rest.lstrip("\n")
        while len(after) < _MOST_TAGS and (match := self._closing.search(text, len(text) - 60)):
            start = text.rfind(f"<{match[1]}", 0, match.start())
            if start < 0 or not (opened := self.opening.match(text, start)):
                break
            after.insert(0, Tagged(match[1], text[opened.end() : match.start()], opened[2] or ""))
            text = text[:start].rstrip("\n")
        return [*before, Tagged("", text), *after]


TURN_TAGS, _RESULT_TAGS = Tags(_IN_TURNS), Tags(_IN_RESULTS)


def turn_entries(text: str, kind: Kind) -> Iterator[Entry]:
    """Tell apart who wrote what in a user's turn. Text outside any tag is of this `kind`."""
    parts = TURN_TAGS.split(text)
    if parts[0].name.startswith("command-"):
        yield from _command(parts, kind)
    for part in parts:
        if part.name in ("command-name", "command-message", "command-args"):
            continue
        if part.text.strip():
            yield from _part(part, kind)


def _part(part: Tagged, kind: Kind) -> list[Entry]:
    name, text = part.name, part.text
    if name.endswith("-notification"):
        return entries_of(Kind.PEER, _fields(text), subject="a background task")
    if name.endswith("-message") or name == "channel":
        sender = _SENDER.search(part.attributes)
        return entries_of(Kind.PEER, text.strip(), subject=sender[1] if sender else None)
    if name == "bash-input":
        return entries_of(Kind.NOTE, f"! {text.strip()}", subject="The user's shell")
    if name == "user-memory-input":
        return entries_of(kind, f"# {text.strip()}")
    if name or _CLIENTS_SENTENCE.match(text):
        kind = Kind.NOTE
    elif text.startswith(_SUMMARY_START):
        kind = Kind.SUMMARY
    if kind is not Kind.PROMPT and "<" in text:
        text = _ANY_TAG.sub("", text)
    return entries_of(kind, text.strip("\n") if name else text)


def _command(parts: list[Tagged], kind: Kind) -> list[Entry]:
    """A command is a prompt, unless it only works the client."""
    found = {part.name: part.text.strip() for part in parts}
    if not (name := found.get("command-name", "").removeprefix("/")):
        return entries_of(Kind.NOTE, found.get("command-message", ""))
    words = found.get("command-args", "")
    goes_to_model = parts[0].name == "command-message"
    if name in _SETTINGS_COMMANDS or not (words or goes_to_model):
        kind = Kind.NOTE
    return entries_of(kind, f"/{name} {words}".strip())


def split_result(text: str) -> tuple[str, list[str]]:
    """Return a tool's output, and the reminders that the client added for the model."""
    if not text.startswith("<") and ">" not in text[-3:]:
        return text, []
    if text.startswith("<retrieval_status>"):
        return _fields(text), []
    parts = _RESULT_TAGS.split(text)
    output = [part.text for part in parts if part.text and part.name != "system-reminder"]
    reminders = [part.text.strip() for part in parts if part.name == "system-reminder"]
    return "\n".join(output), reminders


def _fields(text: str) -> str:
    """Turn each `<name>value</name>` that starts a line into `name: value`."""
    lines, position = [], 0
    while match := _FIELD.search(text, position):
        end = text.find(f"</{match[1]}>", match.end())
        if end < 0:
            break
        value = text[match.end() : end].strip("\n")
        lines += [text[position : match.start()].strip(), f"{match[1]}: {value}"]
        position = end + len(f"</{match[1]}>")
    return "\n".join(filter(None, [*lines, text[position:].strip()]))
