"""Progress bars for long jobs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

type Advance = Callable[[int], object]

visible = False  # the command line turns this on when it has a terminal


def ignore(amount: int) -> None:
    """Stand in for a bar where there is none."""


@contextmanager
def bar(label: str, total: int | None, unit: str = "B") -> Iterator[Advance]:
    """Show a bar on stderr once the job has run for half a second."""
    if not visible:
        yield ignore
        return

    from tqdm import tqdm

    scaled = unit == "B"
    with tqdm(desc=label, total=total, unit=unit, unit_scale=scaled, delay=0.5, leave=False) as own:
        yield own.update


def counted(blocks: Iterable[bytes], advance: Advance) -> Iterator[bytes]:
    for block in blocks:
        yield block
        advance(len(block))
