"""Replacing each secret by as many bytes, so that sizes hold and rows stay valid JSON."""

import re
from collections.abc import Iterator, Sequence

import msgspec
import re2

from archiver.format import keys
from archiver.format.manifest import Manifest
from archiver.settings import patterns as team_patterns
from archiver.transfer.masking import rules
from archiver.transfer.masking.rules import Stretch

CONTEXT_SIZE = 64 << 10
"""How much of its neighbours a segment needs, to find a secret that a cut has split."""

_FREE_TEXT = ("project", "cwd", "transcript_path", "title", "custom_instructions")
# Completes whatever was cut short at a file's end, so that the first half of a secret is found.
_CONTINUATION = b"A7B8C9D0" * 8 + b"@"
_UNIT = re.compile(rb'(\\+u)[0-9a-fA-F]{4}|\\+[\0-\x7f]?|["\n\r]|([^"\\\n\r]+)', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_OPAQUE = re.compile(
    rb'"(?:signature"|(?:data|base64)"(?=: ?"[A-Za-z0-9+/]{16}[^"]{48})): ?"[\w+/=-]++(?:"|\Z)'
)
_DATA_URL = re.compile(rb"[A-Za-z0-9+/]{200}")


class Masker:
    def __init__(self, *, builtin: bool = True, patterns: Sequence[str] = ()) -> None:
        self._builtin = builtin
        self._patterns = [team_patterns.compiled(pattern) for pattern in patterns]
        self.fingerprint = keys.short_hash(builtin, *patterns)

    def mask(
        self, content: bytes, before: bytes = b"", after: bytes | None = b""
    ) -> tuple[bytes, int]:
        """Return masked content, and how many secrets start in it. `after=None` ends a file."""
        if after is None:
            ends_in_port = re.search(rb"://[^\s/:]*:[0-9]{0,5}\Z", content[-300:])
            after = b"" if ends_in_port or content.endswith(b"\n") else _CONTINUATION
        data = before + content + after if before or after else content
        start, end = len(before), len(before) + len(content)
        masked, count = None, 0
        for stretches in self._find(data):
            count += start <= stretches[0][0] < end
            for left, right in stretches:
                if left < end and right > start:
                    masked = masked or bytearray(data)
                    masked[left:right] = _UNIT.sub(_blank, data[left:right])
        return (bytes(memoryview(masked)[start:end]) if masked else content), count

    def mask_manifest(self, manifest: Manifest) -> Manifest:
        changes, total = {}, manifest.masked
        for field in _FREE_TEXT:
            if text := getattr(manifest, field):
                masked, count = self.mask(text.encode())
                changes[field], total = masked.decode("utf-8", "replace"), total + count
        return msgspec.structs.replace(manifest, masked=total, **changes)

    def _find(self, data: bytes) -> Iterator[list[Stretch]]:
        if self._builtin:
            yield from _outside_opaque_fields(data, rules.find(data))
        if self._patterns:
            # So that \b and \s in a team's pattern see an escaped line break as a real one.
            view = data.replace(b"\\n", b"  ").replace(b"\\t", b"  ").replace(b"\\r", b"  ")
            for pattern in self._patterns:
                yield from _outside_opaque_fields(data, _matches(pattern, data, view))


def _blank(unit: re.Match[bytes]) -> bytes:
    """Keep quotes, line breaks and escapes, which are the row's structure."""
    return unit[1] + b"002a" if unit[1] else b"*" * len(unit[2]) if unit[2] else unit[0]


def _outside_opaque_fields(data: bytes, found: Iterator[list[Stretch]]) -> Iterator[list[Stretch]]:
    """Spare signatures and images: they match by chance, and a change would break them."""
    searched, quote, opaque_until = 0, -1, 0
    for stretches in found:
        start, end = stretches[0]
        if (nearer := data.rfind(b'"', searched, start)) > quote:
            quote = nearer
            name = data.rfind(
                b'"', max(quote - 14, 0), max(data.rfind(b'"', max(quote - 4, 0), quote), 0)
            )
            field = _OPAQUE.match(data, name) if name >= 0 else None
            opaque_until = field.end() if field else 0
        searched = start
        in_base64 = len(stretches) == 1 and start >= 200 and _DATA_URL.match(data, start - 200)
        if end > opaque_until and not in_base64:
            yield stretches


def _matches(pattern: re2._Regexp, data: bytes, view: bytes) -> Iterator[list[Stretch]]:
    """Yield a team's pattern's matches, each kept within one string where the line is JSON."""
    position, line_end = 0, 0
    strings: list[Stretch] | None = None
    while position < len(view) and (match := pattern.search(view, position)):
        start, end = match.span()
        if start >= line_end:
            line_end = data.find(b"\n", start) + 1 or len(data)
            strings = _strings(data, data.rfind(b"\n", 0, start) + 1, line_end)
        if strings is not None:
            while strings and strings[-1][1] <= start:
                strings.pop()
            left, right = strings[-1] if strings else (end, end)
            start, end = max(start, left), min(end, right)
        position = max(min(end, match.end()), match.start() + 1)
        if start < end:
            yield [_whole_escapes(data, start, end)]


def _strings(data: bytes, start: int, end: int) -> list[Stretch] | None:
    """Return the insides of the string values on a line, last first; None if it is not JSON."""
    if data[start] != ord("{"):
        return None
    try:
        msgspec.json.decode(memoryview(data)[start:end], type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    spans = [match.span() for match in _STRING.finditer(data, start, end)]
    return [(left + 1, right - 1) for left, right in reversed(spans) if data[right] != ord(":")]


def _whole_escapes(data: bytes, start: int, end: int) -> Stretch:
    """Widen a stretch so that it begins and ends inside no escape."""
    cut_escape = re.compile(rb"\\+(?:u[0-9a-fA-F]{0,3})?\Z")
    if match := cut_escape.search(data, max(start - 12, 0), start):
        start = match.start()
    if match := cut_escape.search(data, max(end - 12, start), end):
        unit = _UNIT.match(data, match.start())
        end = unit.end() if unit else end
    return start, end
