"""A stretch of an open file, read in blocks so that its size never matters."""

import os

from archiver.errors import ArchiverError
from archiver.system import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

BLOCK_SIZE = 1 << 17  # stays in the processor's cache
MAX_LINE_SIZE = 64 << 20


class Shrunk(ArchiverError):
    """The file ended before the span did."""


class Span:
    """A stretch of an open file. Slicing it reads nothing."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self.descriptor = descriptor
        self.start = start
        self.size = size

    @classmethod
    def whole(cls, descriptor: int) -> Span:
        return cls(descriptor, 0, os.fstat(descriptor).st_size)

    def first(self, size: int) -> Span:
        return Span(self.descriptor, self.start, min(size, self.size))

    def after(self, size: int) -> Span:
        size = min(size, self.size)
        return Span(self.descriptor, self.start + size, self.size - size)

    def last(self, size: int) -> Span:
        return self.after(max(self.size - size, 0))

    def read(self) -> bytes:
        data = native.read_at(self.descriptor, self.size, self.start)
        if len(data) < self.size:
            raise Shrunk("the file was cut short while it was being read; try again")
        return data

    def blocks(self) -> Iterator[bytes]:
        for offset in range(0, self.size, BLOCK_SIZE):
            yield self.after(offset).first(BLOCK_SIZE).read()

    def blocks_backward(self) -> Iterator[bytes]:
        for end in range(self.size, 0, -BLOCK_SIZE):
            yield self.first(end).last(BLOCK_SIZE).read()


def lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield lines with their ends. One past MAX_LINE_SIZE comes in pieces of at least that."""
    from io import BytesIO

    unfinished = BytesIO()
    for block in blocks:
        for piece in BytesIO(block):
            if piece[-1] == 10 and not unfinished.tell():
                yield piece
                continue
            unfinished.write(piece)
            if piece[-1] == 10 or unfinished.tell() >= MAX_LINE_SIZE:
                piece, unfinished = unfinished.getvalue(), BytesIO()
                yield piece
    if unfinished.tell():
        yield unfinished.getvalue()


def lines_backward(blocks_backward: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Yield lines without their ends, last first, until about `limit` bytes have been read."""
    pieces: list[bytes] = []
    for block in blocks_backward:
        end = len(block)
        while (start := block.rfind(b"\n", 0, end)) >= 0:
            line = b"".join([block[start + 1 : end], *reversed(pieces)])
            pieces, end = [], start
            yield line
        pieces.append(block[:end])
        limit -= len(block)
        if limit < 0:
            return
    yield b"".join(reversed(pieces))


def in_blocks(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces, so that writing them takes few calls."""
    block: list[bytes] = []
    size = 0
    for piece in pieces:
        block.append(piece)
        size += len(piece)
        if size >= BLOCK_SIZE:
            yield b"".join(block)
            block, size = [], 0
    yield b"".join(block)


def reuse_large_buffers() -> None:
    """Stop glibc from giving back each freed segment, only to fault its pages in again.

    It keeps twice the size of the largest block that was freed. This one is never touched.
    """
    bytes(16 << 20)
