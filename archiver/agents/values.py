"""Reading JSON that may have any shape. A value of the wrong type counts as empty."""

from typing import Any

import msgspec

from archiver.agents.rows import PIECE_SIZE, Entry, Kind
from archiver.system.lenient_json import decode
from archiver.system.text import well_formed


def record(value: object) -> dict[str, Any]:
    """Return an object, decoding it if it is still JSON."""
    if isinstance(value, str) and value.startswith("{"):
        value = value.encode()
    if isinstance(value, bytes):
        value = decode(value.removeprefix(b"\xef\xbb\xbf"), dict[str, Any])
    return value if isinstance(value, dict) else {}


def records(value: object) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        return []
    return [each for each in value if isinstance(each, dict)]


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def number(value: object) -> int:
    if isinstance(value, str):  # as a proxy may count
        value = decode(value.encode(), float)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**40 else 0


def spelled_out(value: object) -> str:
    """Return nested values with their strings unescaped, so that they can be searched."""
    pieces, pending = [], [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            for name, inner in reversed(item.items()):
                pending += [inner, f"\n{name}:"]
        elif isinstance(item, list):
            pending += reversed(item)
        elif item is not None:
            pieces.append(item if isinstance(item, str) else msgspec.json.encode(item).decode())
    return " ".join(pieces).replace(" \n", "\n").lstrip("\n")


def entries_of(kind: Kind, whole: str, tool: str | None = None, **fields: Any) -> list[Entry]:
    """Return a text as entries, cut between words if it is long. The first gets the `fields`."""
    entries: list[Entry] = []
    start, whole = 0, whole if whole.isascii() else well_formed(whole)
    while start < len(whole):
        end = start + PIECE_SIZE
        if end < len(whole):
            end = whole.rfind(" ", start + PIECE_SIZE // 2, end) + 1 or end
        if start:
            entries.append(Entry(kind, whole[start:end], tool, continued=True))
        else:
            entries.append(Entry(kind, whole[:end], tool, **fields))
        start = end
    return entries
