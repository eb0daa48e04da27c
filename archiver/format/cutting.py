"""Where a file is cut into segments, and which segments a grown file can keep."""

from archiver.errors import ArchiverError
from archiver.format import keys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from archiver.system.span import Span

MAX_SEGMENT_SIZE = 16 << 20
MAX_SNAPSHOT_SIZE = 32 << 30
USUAL_SEGMENT_SIZE = 4 << 20
_WORTH_A_THREAD = 16 << 20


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
    pieces = []
    for key, size in segments:
        if size > span.size:
            break
        pieces.append((key, span.first(size)))
        span = span.after(size)
    matches = [False] * len(pieces)
    unchecked = iter(range(len(pieces)))

    def check() -> None:
        for index in unchecked:
            key, piece = pieces[index]
            try:
                matches[index] = keys.digest(piece.blocks()) == keys.segment_digest(key)
            except ArchiverError, OSError:
                pass  # whoever reads the rest of the file meets this again
            if not matches[index]:
                list(unchecked)  # nothing after a change can be kept

    _share(check, min(sum(piece.size for _, piece in pieces) // _WORTH_A_THREAD, 3))
    return settled([key for key, _ in pieces[: [*matches, False].index(False)]])


def _share(work: Callable[[], None], helpers: int) -> None:
    """Do the work here and on more threads. A pool would cost the hook more than it saves."""
    if not helpers:
        return work()
    from threading import Thread

    (helper := Thread(target=_share, args=(work, helpers - 1))).start()
    work()
    return helper.join()
