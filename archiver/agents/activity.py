"""When something was last said in a transcript. Opening a session and quitting says nothing."""

import time
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from typing import NamedTuple

from archiver.agents.rows import Parse
from archiver.system.span import MAX_LINE_SIZE, lines_backward

_ROWS_COMPARED = 6  # a compaction copies a few older rows to the end
_MOST_CLOCK_ERROR_NS = 2 * 86_400 * 10**9


class Said(NamedTuple):
    """A prompt, a reply or a compaction."""

    time_ns: int
    id: str


def last_said(parse: Parse, blocks_backward: Iterable[bytes]) -> Said | None:
    """Return the last such row's id, and the latest time among the last few."""
    last = list(
        islice(_said(parse, lines_backward(blocks_backward, MAX_LINE_SIZE)), _ROWS_COMPARED)
    )
    last_id = next((said.id for said in last if said.id), "")
    return Said(max(said.time_ns for said in last), last_id) if last else None


def _said(parse: Parse, lines: Iterable[bytes]) -> Iterator[Said]:
    horizon = time.time_ns() + _MOST_CLOCK_ERROR_NS
    for line in lines:
        for row in reversed(parse(line)):
            moment = time_ns(row.time)
            # A date far in the future would make a session look new for years.
            if 0 < moment < horizon and row.is_said:
                yield Said(moment, row.id or "")


def time_ns(timestamp: str | None) -> int:
    """Return a timestamp's time, or 0 if it is none."""
    try:
        return round(datetime.fromisoformat(timestamp or "").timestamp() * 10**6) * 1000
    except ValueError, OverflowError, OSError:
        return 0
