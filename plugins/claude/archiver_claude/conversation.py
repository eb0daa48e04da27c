"""The conversation in a transcript's rows, as people would tell it."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from archiver.agents.rows import PIECE_SIZE, Entry, Kind
from archiver.agents.values import spelled_out
from archiver.system.lenient_json import decode
from archiver_claude.rows import ABSENT, Row

_EDITING_TOOLS = {"Edit", "MultiEdit", "Write", "NotebookEdit"}
_CLIENT_MARKUP = re.compile(
    r"\s*(?:<(?:command-|local-command-|bash-|task-notification|system-reminder|ide_)"
    r"|\[Request interrupted|Caveat: The messages below)"
)


class _Block(msgspec.Struct, gc=False):
    type: str | None = None
    text: msgspec.Raw = ABSENT
    thinking: msgspec.Raw = ABSENT
    name: str | None = None
    input: msgspec.Raw = ABSENT
    content: msgspec.Raw = ABSENT
    is_error: bool | None = None


def entries(row: Row) -> Iterator[Entry]:
    if row.attachment and row.attachment.type == "queued_command":
        content, speaker = row.attachment.prompt, Kind.PROMPT  # typed while the model worked
    elif row.message and row.type == "assistant":
        content, speaker = row.message.content, Kind.REPLY
    elif row.message and row.type == "user":
        content = row.message.content
        speaker = (
            Kind.SUMMARY if row.is_compact_summary else Kind.NOTE if row.is_meta else Kind.PROMPT
        )
    else:
        return
    for block in _blocks(content):
        match block.type:
            case "text":
                kind, pieces = speaker, _string(block.text)
            case "thinking":
                kind, pieces = Kind.THINKING, _string(block.thinking)
            case "tool_use" | "server_tool_use":
                kind, pieces = Kind.CALL, _joined(_arguments(block.input))
            case "tool_result":
                kind, pieces = Kind.RESULT, _joined(_result(block.content))
            case "image" | "document":
                kind, pieces = Kind.NOTE, iter([f"[{block.type}]"])
            case _:
                continue
        for index, piece in enumerate(pieces):
            if kind is Kind.PROMPT and not index and _CLIENT_MARKUP.match(piece):
                kind = Kind.NOTE
            yield Entry(kind, piece, block.name, bool(block.is_error), index > 0)


def changed_files(row: Row) -> Iterator[str]:
    if row.type == "assistant" and row.message:
        for block in _blocks(row.message.content):
            if block.type == "tool_use" and block.name in _EDITING_TOOLS:
                arguments = decode(block.input, dict[str, msgspec.Raw]) or {}
                path = arguments.get("file_path") or arguments.get("notebook_path") or ABSENT
                yield from _string(path)


def _is_string(value: msgspec.Raw) -> bool:
    return memoryview(value)[0] == 34


def _blocks(content: msgspec.Raw) -> list[_Block]:
    if _is_string(content):
        return [_Block("text", content)]
    if (blocks := decode(content, list[_Block])) is not None:
        return blocks
    each = (decode(block, _Block) for block in decode(content, list[msgspec.Raw]) or [])
    return [block for block in each if block]


def _arguments(value: msgspec.Raw) -> Iterator[str]:
    arguments = decode(value, dict[str, msgspec.Raw]) or {}
    for index, (name, argument) in enumerate(arguments.items()):
        yield ("\n" if index else "") + name + ": "
        if _is_string(argument):
            yield from _string(argument)
        elif len(argument) <= 16 * PIECE_SIZE:
            yield spelled_out(decode(argument, object))
        else:
            view = memoryview(argument)
            for start in range(0, len(view), PIECE_SIZE):
                yield str(view[start : start + PIECE_SIZE], "utf-8", "replace")


def _result(content: msgspec.Raw) -> Iterator[str]:
    for index, block in enumerate(_blocks(content)):
        if index:
            yield "\n"
        yield from _string(block.text) if block.type == "text" else [f"[{block.type}]"]


def _joined(texts: Iterable[str]) -> Iterator[str]:
    piece = ""
    for text in texts:
        if len(piece) > 1000 and len(piece) + len(text) > PIECE_SIZE:
            yield piece
            piece = ""
        piece += text
    yield piece


def _string(value: msgspec.Raw) -> Iterator[str]:
    """Decode a JSON string, in pieces that end between words where they can."""
    if len(value) <= PIECE_SIZE:
        if text := decode(value, str):
            yield text
        return
    rest = memoryview(value)[1:-1] if _is_string(value) else memoryview(b"")
    while rest:
        piece = bytes(rest[:PIECE_SIZE])
        if len(rest) > PIECE_SIZE:
            piece = piece[: _break_in(piece)]
        yield decode(b'"%s"' % piece, str) or ""
        rest = rest[len(piece) :]


def _break_in(piece: bytes) -> int:
    """Return a place near the end that is inside no escape and no character."""
    if (space := piece.rfind(b" ", PIECE_SIZE // 2)) > 0:
        return space + 1
    if (escape := piece.rfind(b"\\", PIECE_SIZE // 2)) > 0:
        escape -= (escape - len(piece[:escape].rstrip(b"\\"))) % 2  # it may itself be escaped
        ends_pair = re.fullmatch(rb"\\u[dD][89abAB]..", piece[escape - 6 : escape])
        return escape - 6 if ends_pair else escape
    end = len(piece) - 1
    while piece[end] & 0xC0 == 0x80 and end > len(piece) - 4:
        end -= 1
    return end
