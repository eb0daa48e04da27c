"""Pieces of expressions for text as a transcript has it, and the shape of a rule.

Rules run on raw bytes, where a line break or a quote may be escaped any number of times, lines may
be numbered, and colour codes may sit anywhere.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from archiver.transfer.masking.findings import Secret

COLOUR = r"(?:(?:\x1b|\\+u001[bB])\[[0-9;]*[mK])"
BLANK = rf"(?:[ \t]|\\+t|{COLOUR})"
QUOTE = r"""(?:\\*["'`])"""
LINE_END = r"(?:\\+[nr]|[\r\n])"
NEXT_LINE = rf"(?:{LINE_END}+(?:{BLANK}*[0-9]+(?:\xe2\x86\x92|\\+u2192|\\+t|\t))?[+-]?{BLANK}*)"
TEXT = r"""[^\s"\\]"""
"""One character of an unquoted word."""
LINE = r"(?:[^\\\n\"]|\\++[^nr\n])"
"""One character of a line, within one JSON string. Not for RE2."""

# Unescaped double quotes are never taken, so that a value cannot run out of its JSON string.
_QUOTED = r"""[bru]?(?P<quote>\\*["'`])"""
_QUOTED += r"""(?P<quoted>(?:(?!(?P=quote))(?:[^"\\\n]|\\++[^nrt\n])){4,8192}+)(?P=quote)"""
_BARE = r"""(?P<bare>(?:[^\s"'`\\\x1b]|\\++(?:/|u(?!001[bB]|0000))){1,8192}+)"""
VALUE = rf"(?:{_QUOTED}|{_BARE})"
"""A quoted or an unquoted value, for `value_of`. Not for RE2."""

_STARTS_WORD = re.compile(
    rb"(?:[^A-Za-z0-9]|\\[bfnrt]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2}|\[[0-9;]*[mK]|\A)\Z"
)
_PLAIN = re.compile(rf"{COLOUR}|({LINE_END})|(\\+(?:t|u[0-9a-fA-F]{{4}}))|\\+".encode())


@dataclass
class MaskingRule:
    """One way in which secrets show up.

    A single fast pass looks for every rule's `start` and `hint`, which must therefore be valid RE2
    and rare in ordinary text. At each such place, `start` and `rest` are matched, and `secrets`
    decides.
    """

    start: str
    hint: str
    rest: str
    secrets: Callable[[re.Match[bytes]], list[Secret]]

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        return re.compile(f"(?:{self.start}){self.rest}".encode())


class Value:
    """What VALUE matched. An unquoted one is without the punctuation that follows it."""

    def __init__(self, match: re.Match[bytes]) -> None:
        self.is_quoted = match["quoted"] is not None
        self.start = match.start("quoted" if self.is_quoted else "bare")
        self.text: bytes = match["quoted"] if self.is_quoted else match["bare"]
        self.full_end = self.start + len(self.text)
        if not self.is_quoted:
            self.text = self.text.rstrip(b",;.)]}")

    def cut_at(self, separators: bytes) -> None:
        if not self.is_quoted:
            self.text = re.split(b"[%s]" % re.escape(separators), self.text, maxsplit=1)[0]

    def secret_if(self, is_secret: object) -> list[Secret]:
        return [[(self.start, self.start + len(self.text))]] if is_secret and self.text else []


def starts_word(data: bytes, start: int) -> bool:
    return bool(_STARTS_WORD.search(data[max(start - 12, 0) : start]))


def plain(data: bytes, start: int, end: int) -> bytes:
    """Return a stretch without its escapes and colours. Positions in it mean nothing."""
    return _PLAIN.sub(
        lambda found: b"\n" if found[1] else b" " if found[2] else b"", data[max(start, 0) : end]
    )
