"""Trying something again after a pause."""

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator


def attempts(pauses: Iterable[float], most_seconds: float = float("inf")) -> Iterator[int]:
    """Yield 0 at once, then the next number after each pause that ends in time."""
    deadline = time.monotonic() + most_seconds
    yield 0
    for number, pause in enumerate(pauses, 1):
        if time.monotonic() + pause > deadline:
            return
        time.sleep(pause)
        yield number
