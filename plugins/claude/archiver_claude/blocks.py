"""A message's blocks: text, thinking, pictures, tool calls and their results."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from archiver.agents.rows import PIECE_SIZE, Edit, Entry, Kind
from archiver.agents.values import entries_of, record, records, spelled_out, text
from archiver.system.lenient_json import decode
from archiver_claude import markup, strings
from archiver_claude.rows import ABSENT
from archiver_claude.strings import MOST_DECODED_WHOLE

_EDITING_TOOLS = {"Edit", "MultiEdit", "Write", "NotebookEdit"}
_REFUSAL = re.compile(r"The user doesn't want to|User rejected|Permission .{0,200} denied")
_REASON = re.compile(r"the user said:\n(.*?)(?:\n\nNote: The user's next message.*)?\Z", re.DOTALL)
_NOT_FOR_PEOPLE = ("type", "encrypted_content", "tool_use_id")


class ContentBlock(msgspec.Struct, gc=False):
    """One item of a message's `content`."""

    type: str | None = None
    text: msgspec.Raw = ABSENT
    thinking: msgspec.Raw = ABSENT
    id: str | None = None
    name: str | None = None
    input: msgspec.Raw = ABSENT
    tool_use_id: str | None = None
    content: msgspec.Raw = ABSENT
    is_error: bool | None = None
    source: msgspec.Raw = ABSENT
    tool_name: str | None = None


_BLOCKS, _ARGUMENTS, _JSON_OBJECT = list[ContentBlock], dict[str, msgspec.Raw], dict[str, Any]


def blocks_in(content: msgspec.Raw) -> list[ContentBlock]:
    if strings.is_string(content):
        return [ContentBlock("text", content)]
    if (blocks := decode(content, _BLOCKS)) is not None:
        return blocks
    each = (decode(block, ContentBlock) for block in decode(content, list[msgspec.Raw]) or [])
    return [block for block in each if block]


def entries(content: msgspec.Raw, kind: Kind, outcome: msgspec.Raw = ABSENT) -> Iterator[Entry]:
    """Plain text is of this `kind`. `outcome` is the client's own record of a tool's result."""
    for block in blocks_in(content):
        name = block.type or ""
        if name == "text":
            yield from _text(block.text, kind)
        elif name == "thinking":
            yield from _in_pieces(Entry(Kind.THINKING, ""), strings.pieces(block.thinking))
        elif name.endswith("tool_use"):
            yield from _call(block)
        elif name in ("tool_result", "mcp_tool_result"):
            yield from _result(block, outcome)
        elif name.endswith("_tool_result"):  # of a tool that the API itself runs
            found = _readable(decode(block.content, object))
            yield from entries_of(Kind.RESULT, found or " ", call_id=block.tool_use_id)
        elif name in ("image", "document"):
            yield from _attached(block, Kind.NOTE)
        else:
            yield from _text(block.text, Kind.NOTE)


def _in_pieces(first: Entry, pieces: Iterable[str]) -> Iterator[Entry]:
    for index, piece in enumerate(pieces):
        if index:
            yield Entry(first.kind, piece, first.tool, continued=True)
        else:
            first.text = piece
            yield first


def _text(value: msgspec.Raw, kind: Kind) -> Iterator[Entry]:
    if kind is Kind.REPLY:
        return _in_pieces(Entry(kind, ""), strings.pieces(value))
    if len(value) <= MOST_DECODED_WHOLE:
        return markup.turn_entries(decode(value, str) or "", kind)
    if markup.TURN_TAGS.opening.match(next(strings.pieces(value), "")):
        return markup.turn_entries("".join(strings.pieces(value)), kind)
    return _in_pieces(Entry(kind, ""), strings.pieces(value))


def _attached(block: ContentBlock, kind: Kind, call_id: str | None = None) -> list[Entry]:
    source, image = decode(block.source, _JSON_OBJECT) or {}, None
    data = text(source.get("data"))
    if source.get("type") == "text":
        return entries_of(kind, f"[{block.type}]\n{data}", call_id=call_id)
    if block.type == "image" and data:
        image = f"data:{text(source.get('media_type'))};base64,{data}"
    return [Entry(kind, f"[{block.type}]", call_id=call_id, image=image)]


def _call(block: ContentBlock) -> Iterable[Entry]:
    if len(block.input) <= MOST_DECODED_WHOLE:
        given = decode(block.input, _JSON_OBJECT) or {}
        lines = (
            f"{name}: {value if isinstance(value, str) else spelled_out(value)}"
            for name, value in given.items()
        )
        edits = _edits(given) if block.name in _EDITING_TOOLS else ()
        spelled = "\n".join(lines) or " "
        return entries_of(Kind.CALL, spelled, block.name, call_id=block.id, edits=edits)
    # One too large to hold twice gives only its edit's path. The call's own text has the rest.
    arguments = decode(block.input, _ARGUMENTS) or {}
    first = Entry(Kind.CALL, "", block.name, call_id=block.id)
    if block.name in _EDITING_TOOLS:
        first.edits = _edits({"file_path": decode(arguments.get("file_path", ABSENT), str)})
    return _in_pieces(first, strings.joined(_spelled_arguments(arguments)))


def _spelled_arguments(arguments: dict[str, msgspec.Raw]) -> Iterator[str]:
    for index, (name, argument) in enumerate(arguments.items()):
        yield f"\n{name}: " if index else f"{name}: "
        if strings.is_string(argument):
            yield from strings.pieces(argument)
        else:
            view = memoryview(argument)
            for start in range(0, len(view), PIECE_SIZE):
                yield str(view[start : start + PIECE_SIZE], "utf-8", "replace")


def _edits(given: dict[str, Any]) -> list[Edit]:
    if not (path := text(given.get("file_path") or given.get("notebook_path"))):
        return []
    return [
        Edit(
            path,
            text(change.get("old_string")),
            text(change.get("new_string") or change.get("content") or change.get("new_source")),
        )
        for change in records(given.get("edits")) or [given]
    ]


def _result(block: ContentBlock, outcome: msgspec.Raw) -> Iterator[Entry]:
    first = Entry(Kind.RESULT, "", failed=bool(block.is_error), call_id=block.tool_use_id)
    if strings.is_string(block.content) and len(block.content) <= MOST_DECODED_WHOLE:
        return _worded_result(first, decode(block.content, str) or "", outcome)
    return _result_in_blocks(first, blocks_in(block.content), outcome)


def _result_in_blocks(
    first: Entry, inner: list[ContentBlock], outcome: msgspec.Raw
) -> Iterator[Entry]:
    texts = [each.text for each in inner if each.type == "text"]
    if sum(map(len, texts)) > MOST_DECODED_WHOLE:
        pieces = (piece for value in texts for piece in (*strings.pieces(value), "\n"))
        yield from _in_pieces(first, strings.joined(pieces))
    else:
        lines = [decode(value, str) or "" for value in texts]
        lines += [each.tool_name for each in inner if each.tool_name]
        yield from _worded_result(first, "\n".join(lines), outcome)
    for each in inner:
        if each.type in ("image", "document"):
            yield from _attached(each, Kind.RESULT, first.call_id)


def _worded_result(first: Entry, whole: str, outcome: msgspec.Raw) -> Iterator[Entry]:
    """The user's own words arrive in a result as an answer, or as the reason for a refusal."""
    output, reminders = markup.split_result(whole)
    said: list[Entry] = []
    if first.failed and _REFUSAL.match(output):
        first.refused = True
        if reason := _REASON.search(output):
            output, said = output[: reason.start(1)], entries_of(Kind.PROMPT, reason[1])
    elif "answered" in output[:60] and (said := _answers(outcome)):
        output = "The user answered."
    if len(output) <= PIECE_SIZE:
        first.text = output
        yield first
    else:
        yield from _in_pieces(first, (entry.text for entry in entries_of(Kind.RESULT, output)))
    yield from said
    for reminder in reminders:
        yield from markup.turn_entries(reminder, Kind.NOTE)


def _answers(outcome: msgspec.Raw) -> list[Entry]:
    """Taken from the client's record, since any tool could print the same sentence."""
    given, found = decode(outcome, _JSON_OBJECT) or {}, []
    if "questions" in given:
        for question, answer in record(given.get("answers")).items():
            remark = text(record(record(given.get("annotations")).get(question)).get("notes"))
            words = "\n".join(filter(None, [spelled_out(answer), remark]))
            found += entries_of(Kind.PROMPT, words, subject=question)
    return found


def _readable(value: object) -> str:
    kept = [
        {name: inner for name, inner in each.items() if name not in _NOT_FOR_PEOPLE}
        for each in records(value if isinstance(value, list) else [value])
    ]
    if len(kept) == 1 and list(kept[0]) == ["text"]:
        return text(kept[0]["text"])
    return spelled_out(kept or value)
