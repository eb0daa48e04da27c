"""Replacing each secret by as many bytes, so that sizes hold and rows stay valid JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import re2

from archiver.format import keys
from archiver.format.manifest import Manifest
from archiver.settings import patterns as team_patterns
from archiver.transfer.masking import fingerprints, rules, values
from archiver.transfer.masking.copies import Copies
from archiver.transfer.masking.findings import Findings, Secret, Stretch
from archiver.transfer.masking.fingerprints import Fingerprint

CONTEXT_SIZE = 64 << 10
"""How much of its neighbours a segment needs, to find a secret that a cut has split."""

_FREE_TEXT = ("project", "cwd", "transcript_path", "title", "custom_instructions")
# Completes whatever was cut short at a file's end, so that the first half of a secret is found.
_CONTINUATION = b"A7B8C9D0" * 8 + b"@"
_UNIT = re.compile(rb'(\\+u)[0-9a-fA-F]{4}|\\+[\0-\x7f]?|["\n\r]|([^"\\\n\r]+)', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_LONGEST_OPAQUE_NAME = 32
_OPAQUE = re.compile(
    rb"""(?x) "(?:
        (?:signature | thoughtSignature | encrypted_content)": \ ?
        | (?:data | base64)": \ ? (?="[A-Za-z0-9+/]{16}[^"]{48})
        | (?:uuid | [a-zA-Z]+Uuid | (?:session|request|prompt|agent|message)Id | tool_use_id
            | call_id | [a-zA-Z]*[tT]oolUseID)": \ ?
        | id": \ ? (?="(?:msg|toolu|srvtoolu|call|rs|fc)_)
    ) "[\w+/=-]++ (?:"|\Z)"""
)
_DATA_URL = re.compile(rb"[A-Za-z0-9+/]{200}")


class TextInContext(NamedTuple):
    """Some content, within as much of its neighbours as a secret could run into."""

    data: bytes
    start: int
    end: int

    @classmethod
    def of(cls, content: bytes, before: bytes = b"", after: bytes | None = b"") -> TextInContext:
        """`after=None` says that a file ends here."""
        if after is None:
            ends_in_port = re.search(rb"://[^\s/:]*:[0-9]{0,5}\Z", content[-300:])
            after = b"" if ends_in_port or content.endswith(b"\n") else _CONTINUATION
        data = before + content + after if before or after else content
        return cls(data, len(before), len(before) + len(content))

    @property
    def content(self) -> bytes:
        return self.data[self.start : self.end]  # no copy is made where that is all of it


class Masked(NamedTuple):
    """Content after masking, and how many secrets it had."""

    content: bytes
    secrets: int


class Masker:
    """The built-in rules and a team's patterns."""

    def __init__(self, *, builtin: bool = True, patterns: Sequence[str] = ()) -> None:
        self.builtin = builtin
        self._patterns = [team_patterns.compiled(pattern) for pattern in patterns]
        self.has_rules = builtin or bool(patterns)
        self.fingerprint = keys.short_hash(builtin and rules.fingerprint(), *patterns)

    def scan(self, text: TextInContext) -> Findings:
        data = text.data
        found = _outside_opaque_fields(data, rules.find(data)) if self.builtin else []
        real_end = text.end if data.endswith(_CONTINUATION) else len(data)
        known = fingerprints.of_values(_values(data, [s for s in found if s[-1][1] <= real_end]))
        if self._patterns:
            # So that \b and \s in a team's pattern see an escaped line break as a real one.
            view = data.replace(b"\\n", b"  ").replace(b"\\t", b"  ").replace(b"\\r", b"  ")
            for pattern in self._patterns:
                found += _outside_opaque_fields(data, _matches(pattern, data, view))
        return Findings(found, sorted(known))

    def mask(self, content: bytes, copies: Copies | None = None) -> Masked:
        """Mask a text by itself. By default, the known values are those that it gives away."""
        findings = self.scan(text := TextInContext.of(content))
        return blank(text, findings.secrets, copies or Copies(findings.known))

    def known_in(self, manifest: Manifest) -> list[Fingerprint]:
        texts = (manifest.title, manifest.custom_instructions)
        return self.scan(TextInContext.of("\n".join(filter(None, texts)).encode())).known

    def mask_manifest(self, manifest: Manifest, copies: Copies) -> Manifest:
        changes, total = {}, manifest.masked
        for field in _FREE_TEXT:
            if text := getattr(manifest, field):
                masked, count = self.mask(text.encode(), copies)
                changes[field], total = masked.decode("utf-8", "replace"), total + count
        return msgspec.structs.replace(manifest, masked=total, **changes)


def blank(text: TextInContext, found: list[Secret], copies: Copies) -> Masked:
    """Mask what was found, and each copy of a known value. Count those that start here."""
    data, start, end = text
    secrets = found + _outside_opaque_fields(data, ([place] for place, _ in copies.find(data)))
    masked, count, covered = None, 0, 0
    for secret in sorted(secrets):
        is_new = False
        for left, right in secret:
            blanked = _UNIT.sub(_blank, data[left:right])
            if left < end and right > start and blanked != data[left:right]:
                masked = masked or bytearray(data)
                masked[left:right], is_new = blanked, True
        if is_new and max(covered, start) <= secret[0][0]:
            count += 1
        covered = max(covered, secret[-1][1])
    return Masked(bytes(memoryview(masked)[start:end]) if masked else text.content, count)


def _values(data: bytes, secrets: list[Secret]) -> set[bytes]:
    """Return the values whose every copy may be masked, unescaped, and their generated parts."""
    found = set()
    for secret in secrets:
        is_one_piece = len(secret) == 2 and secret[0][1] == secret[1][0]
        for start, end in [(secret[0][0], secret[1][1])] if is_one_piece else secret:
            found.add(value := data[start:end])
            if b"\\" in value:
                found.add(_unescaped(value))
            if not is_one_piece and len(secret) == 1:
                parts = re.split(rb"[:;&,|@]", value)
                found.update(part for part in parts if values.is_generated(part, 16))
    return set(filter(values.is_distinctive, found))


def _unescaped(value: bytes) -> bytes:
    try:
        return msgspec.json.decode(b'"%s"' % value, type=str).encode()
    except msgspec.DecodeError, UnicodeError:
        return value


def _blank(unit: re.Match[bytes]) -> bytes:
    """Keep quotes, line breaks and escapes, which are the row's structure."""
    return unit[1] + b"002a" if unit[1] else b"*" * len(unit[2]) if unit[2] else unit[0]


def _outside_opaque_fields(data: bytes, found: Iterable[Secret]) -> list[Secret]:
    """Spare ids, signatures and images: they match by chance, and a change would break them."""
    outside = []
    searched, quote, opaque_until = 0, -1, 0
    for secret in sorted(found):
        start, end = secret[0][0], secret[-1][1]
        if (nearer := data.rfind(b'"', searched, start)) > quote:
            quote = nearer
            name_end = max(data.rfind(b'"', max(quote - 4, 0), quote), 0)
            name = data.rfind(b'"', max(quote - _LONGEST_OPAQUE_NAME, 0), name_end)
            field = _OPAQUE.match(data, name) if name >= 0 else None
            opaque_until = field.end() if field else 0
        searched = start
        in_base64 = len(secret) <= 2 and start >= 200 and _DATA_URL.match(data, start - 200)
        if end > opaque_until and not in_base64:
            outside.append(secret)
    return outside


def _matches(pattern: re2._Regexp, data: bytes, view: bytes) -> Iterator[Secret]:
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
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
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
