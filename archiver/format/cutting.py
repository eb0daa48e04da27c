"""Where a file is cut into segments, and which segments a grown file can keep."""

from __future__ import annotations

from archiver.errors import ArchiverError
from archiver.format import keys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from archiver.system.span import Span

MAX_SEGMENT_SIZE = 16 << 20
MAX_SNAPSHOT_SIZE = 32 << 30
USUAL_SEGMENT_SIZE = 4 << 20


def refuse_if_huge(path: str, size: int) -> None:
    if size > MAX_SNAPSHOT_SIZE:
        raise ArchiverError(f"{path} is over the limit of {MAX_SNAPSHOT_SIZE >> 30} GiB")


def cut(span: Span, of_rows: bool) -> Iterator[tuple[Span, bool]]:
    """Yield each segment of a span that starts a line, and whether it is all whole rows."""
    starts_line = True
    while span.size:
        end = 0
        if not of_rows and span.size <= USUAL_SEGMENT_SIZE:
            end = span.size
        elif starts_line:
            end = _last_line_end(span.first(USUAL_SEGMENT_SIZE))
        end = end or _first_line_end(span.first(MAX_SEGMENT_SIZE))
        piece = span.first(end or MAX_SEGMENT_SIZE)
        yield piece, of_rows and starts_line and end > 0
        span, starts_line = span.after(piece.size), end > 0


def _last_line_end(span: Span) -> int:
    start = span.size
    for block in span.blocks_backward():
        start -= len(block)
        if (index := block.rfind(b"\n")) >= 0:
            return start + index + 1
    return 0


def _first_line_end(span: Span) -> int:
    start = 0
    for block in span.blocks():
        if (index := block.find(b"\n")) >= 0:
            return start + index + 1
        start += len(block)
    return 0


def whole_lines(span: Span) -> Span:
    return span.first(_last_line_end(span))


def settled(segment_keys: Sequence[str]) -> int:
    """Count the leading segments that end with a whole row; the rest may yet be cut again."""
    count = len(segment_keys)
    while count and not keys.holds_whole_rows(segment_keys[count - 1]):
        count -= 1
    return count


def reusable(span: Span, segments: Sequence[tuple[str, int]]) -> int:
    """Count the leading segments, given as key and size, that a span still starts with."""
    matching = []
    for key, size in segments:
        if size > span.size or keys.digest(span.first(size).blocks()) != keys.segment_digest(key):
            break
        matching.append(key)
        span = span.after(size)
    return settled(matching)
