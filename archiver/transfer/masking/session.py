"""Masking a whole session: a value that is a secret anywhere in it is one everywhere."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from archiver.errors import Damaged
from archiver.format import keys
from archiver.format.manifest import File, Manifest, Segment
from archiver.state import decisions
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer.masking import masker as masking
from archiver.transfer.masking.copies import Copies
from archiver.transfer.masking.findings import Findings
from archiver.transfer.masking.fingerprints import Fingerprint
from archiver.transfer.masking.masker import CONTEXT_SIZE, Masked, Masker, TextInContext

type Read = Callable[[Segment], bytes]

_MASK = re.compile(rb"(?:\*|\\u002a)(?:\*|\\+u002a|\\+[^u*]\*)*")


class Piece(NamedTuple):
    """A segment, with the neighbours into which one of its secrets could run."""

    before: Segment | None
    segment: Segment
    after: Segment | None

    @property
    def identity(self) -> str:
        return keys.short_hash(*(s and keys.undated(s.key) for s in self), length=32)

    def text(self, read: Read) -> TextInContext:
        before = read(self.before)[-CONTEXT_SIZE:] if self.before else b""
        after = read(self.after)[:CONTEXT_SIZE] if self.after else None
        return TextInContext.of(read(self.segment), before, after)


def pieces(file: File) -> Iterator[Piece]:
    padded = [None, *file.segments, None]
    for before, segment, after in zip(padded, file.segments, padded[2:], strict=False):
        alone = keys.holds_whole_rows(segment.key)
        yield Piece(None, segment, None) if alone else Piece(before, segment, after)


def weight(piece: Piece) -> int:
    return 2 * piece.segment.size


class SessionMasker:
    """First `learn` from every snapshot of a session, then mask any of its pieces."""

    def __init__(
        self, masker: Masker, session: str, read: Read, findings: dict[str, Findings] | None = None
    ) -> None:
        """`findings` are those of an earlier run with the same rules, by piece."""
        self._masker, self._read, self._earlier = masker, read, findings or {}
        self.findings: dict[str, Findings] = {}
        self.pieces: dict[str, Piece] = {}
        decided = decisions.Decisions(session)
        self.known: set[Fingerprint] = {*decisions.redacted(), *decided.redacted}
        if masker.builtin:
            self.known.update(decided.secrets)

    def learn(self, manifests: Iterable[Manifest]) -> None:
        found = []
        for manifest in manifests:
            found += [piece for file in manifest.files for piece in pieces(file)]
            self.known.update(self._masker.known_in(manifest))
        self.learn_from(found)

    def learn_from(self, found: Iterable[Piece]) -> None:
        self.pieces |= {piece.identity: piece for piece in found}
        self.findings |= {name: self._earlier[name] for name in self.pieces.keys() & self._earlier}
        new = [piece for name, piece in self.pieces.items() if name not in self.findings]
        for piece, findings in zip(
            new, in_order(self._scan, new, CPU_WORKERS, weight), strict=True
        ):
            if findings:
                self.findings[piece.identity] = findings
        for findings in self.findings.values():
            self.known.update(findings.known)

    @cached_property
    def fingerprint(self) -> str:
        """What changes whenever a piece might be masked differently."""
        return keys.short_hash(self._masker.fingerprint, *sorted(self.known), length=16)

    def mask(self, piece: Piece, read: Read | None = None) -> Masked:
        text = piece.text(read or self._read)
        findings = self.findings.get(piece.identity) or self._masker.scan(text)
        return masking.blank(text, findings.secrets, self._copies)

    def mask_text(self, text: str) -> str:
        return self._masker.mask(text.encode(), self._copies).content.decode("utf-8", "replace")

    def mask_manifest(self, manifest: Manifest) -> Manifest:
        return self._masker.mask_manifest(manifest, self._copies)

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self.known)

    def _scan(self, piece: Piece) -> Findings | None:
        if not self._masker.has_rules:
            return None
        try:
            return self._masker.scan(piece.text(self._read))
        except Damaged:  # masking it meets this again, and reports it
            return None


def masked_in(original: bytes, masked: bytes) -> Iterator[bytes]:
    """Yield the values that one copy of some content has, and that the other has masked."""
    for mask in _MASK.finditer(masked):
        if (value := original[mask.start() : mask.end()]) != mask[0]:
            yield value
