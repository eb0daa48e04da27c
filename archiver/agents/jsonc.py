"""Editing JSON that has comments in it, and keeping them."""

import json
import re
from typing import Any, NamedTuple

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"|(//[^\r\n]*|/\*.*?\*/)', re.DOTALL)
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_decode_at = json.JSONDecoder().raw_decode


def without_comments(text: str) -> str:
    """Blank the comments, so that every other character stays where it is."""
    return _STRING_OR_COMMENT.sub(
        lambda match: re.sub(r"[^\r\n]", " ", match[0]) if match[1] else match[0], text
    )


class _Element(NamedTuple):
    """A value in an object or a list. `start` is that of its key, if it has one."""

    key: str | None
    value: Any
    start: int
    value_start: int
    end: int


def edited(text: str, wanted: Any) -> str:
    """Return the text of one object or list, changed as little as it takes to mean `wanted`."""
    bare = without_comments(text)
    opening = len(bare) - len(bare.lstrip())
    members, closing = _members(bare, opening)
    waiting = list(wanted.items() if isinstance(wanted, dict) else ((None, v) for v in wanted))
    pieces, position = [text[: opening + 1]], opening + 1
    for index, member in enumerate(members):
        match = _counterpart(members[index:], waiting)
        gap_start, position = position, member.end
        if match is None:
            pieces.append(_comments_in(text[gap_start : member.end]))
            continue
        gap = zip(text[gap_start : member.start], bare[gap_start : member.start], strict=True)
        pieces.append("".join(own for own, seen in gap if seen != ","))
        _, value = waiting.pop(match)
        own = text[member.value_start : member.end]
        pieces.append(text[member.start : member.value_start] + _changed(own, member.value, value))
        pieces[-1] += "," if waiting else ""
    added = (("" if key is None else f"{json.dumps(key)}: ") + json.dumps(v) for key, v in waiting)
    line_start = ("\r\n" if "\r\n" in text else "\n") + "  "
    tail = text[position:closing]
    before_closing = tail[len(tail.rstrip()) :]
    pieces += [tail.rstrip(), ",".join(line_start + member for member in added), before_closing]
    return "".join(pieces) + text[closing:]


def _counterpart(members: list[_Element], waiting: list[tuple[str | None, Any]]) -> int | None:
    """Return which wanted value the first of these members becomes; None if it is removed."""
    own = members[0]
    if own.key is not None:
        return next((index for index, (key, _) in enumerate(waiting) if key == own.key), None)
    is_in_surplus = len(members) > len(waiting)
    return None if not waiting or (is_in_surplus and waiting[0][1] != own.value) else 0


def _changed(text: str, value: Any, wanted: Any) -> str:
    if value == wanted:
        return text
    if isinstance(value, dict | list) and type(value) is type(wanted):
        return edited(text, wanted)
    return _comments_in(text) + json.dumps(wanted)


def _members(bare: str, opening: int) -> tuple[list[_Element], int]:
    def skip(position: int) -> int:
        return len(match[0]) + position if (match := _BETWEEN_VALUES.match(bare, position)) else 0

    members, start = [], skip(opening + 1)
    while bare[start] not in "]}":
        key, value_start = None, start
        if bare[opening] == "{":
            key, key_end = _decode_at(bare, start)
            value_start = skip(key_end)
        value, end = _decode_at(bare, value_start)
        members.append(_Element(key, value, start, value_start, end))
        start = skip(end)
    return members, start


def _comments_in(text: str) -> str:
    comments = filter(None, _STRING_OR_COMMENT.findall(text))
    return "".join(f" {comment}\n" for comment in comments)
