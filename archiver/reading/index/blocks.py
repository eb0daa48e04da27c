"""Blocks: some of one session's text, compressed together.

The full-text table only says which blocks have a term, which keeps it small and quick to build.
A search then looks through those blocks.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import msgspec
import zstandard

from archiver.agents.rows import Kind
from archiver.reading.index import terms

FULL_SIZE = 96 << 10
TITLE = "title"
"""The kind of the passage that holds a session's name."""
SEPARATOR = b"\0"


class Shelf(IntEnum):
    """Each block holds one sort of text. A search ranks them in this order."""

    USER = 0
    MODEL = 1
    TOOLS = 2


def shelf_of(kind: str) -> Shelf:
    if kind in (Kind.CALL, Kind.RESULT, Kind.NOTE, Kind.ERROR):
        return Shelf.TOOLS
    return Shelf.USER if kind in (Kind.PROMPT, TITLE) else Shelf.MODEL


class Passage(msgspec.Struct, array_like=True, gc=False):
    """Where one text in a block comes from."""

    message: str
    kind: str
    time_ns: int
    snapshot_id: str
    compactions: int | None = None
    """How many came before it; None in a sidecar."""
    sidecar: str | None = None
    tool: str | None = None
    files: list[str] | None = None
    """Those that the call edits."""


class Block(NamedTuple):
    """A block as the database keeps it."""

    shelf: int
    first_ns: int
    last_ns: int
    size: int
    packed_passages: bytes
    packed_texts: bytes

    def passages(self) -> list[Passage]:
        return _decode_passages(zstandard.decompress(self.packed_passages))

    def texts(self) -> bytes:
        """Return the passages' texts in UTF-8, with SEPARATOR between them."""
        return zstandard.decompress(self.packed_texts)


class Packed(NamedTuple):
    """A block, and the terms that it is found by."""

    block: Block
    terms: str


_decode_passages = msgspec.msgpack.Decoder(list[Passage]).decode


def pack(shelf: int, passages: list[Passage], texts: bytes) -> Packed:
    times, compress = [each.time_ns for each in passages], zstandard.ZstdCompressor(1).compress
    packed = compress(msgspec.msgpack.encode(passages)), compress(texts)
    block = Block(int(shelf), min(times), max(times), len(texts), *packed)
    return Packed(block, terms_of(passages, texts))


def terms_of(passages: list[Passage], texts: bytes) -> str:
    tools = {passage.tool.encode() for passage in passages if passage.tool}
    return terms.terms_in(b" ".join([texts, *tools]))


def merged(first: Block, second: Block) -> Packed:
    texts = first.texts() + SEPARATOR + second.texts()
    return pack(first.shelf, first.passages() + second.passages(), texts)


class Packer:
    """Fills a block for each shelf."""

    def __init__(self) -> None:
        self._passages: list[list[Passage]] = [[] for _ in Shelf]
        self._texts = [bytearray() for _ in Shelf]
        self._shelves = {kind: shelf_of(kind) for kind in (*Kind, TITLE)}

    def add(self, passage: Passage, text: str) -> Packed | None:
        """Return the block that this has filled, if any."""
        shelf = self._shelves[passage.kind]
        texts = self._texts[shelf]
        texts += terms.tidy(text).encode("utf-8", "replace")
        texts += SEPARATOR
        self._passages[shelf].append(passage)
        return self._take(shelf) if len(texts) >= FULL_SIZE else None

    def rest(self) -> Iterator[Packed]:
        return (self._take(shelf) for shelf in Shelf if self._passages[shelf])

    def _take(self, shelf: Shelf) -> Packed:
        packed = pack(shelf, self._passages[shelf], bytes(self._texts[shelf][:-1]))
        self._passages[shelf], self._texts[shelf] = [], bytearray()
        return packed
