"""Checkpoints: the snapshots of finished turns, each of which the next makes unnecessary.

A snapshot that holds every byte of the checkpoint before it ends its id as that one does. So the
ids alone say which snapshots need not be opened, listed or kept.
"""

from collections.abc import Iterable, Sequence

from archiver.format import cutting, keys

EVENT = "Stop"

_CARRY_AT = 8
_MOST_SETTLED = 32


def run_of(snapshot_id: str) -> str:
    return snapshot_id[-8:]


def unheld(snapshot_ids: Iterable[str]) -> list[str]:
    """Return, oldest first, the ids of one session's snapshots that no later one holds."""
    return sorted({run_of(each): each for each in sorted(snapshot_ids)}.values())


def holder_of(snapshot_id: str, snapshot_ids: Iterable[str]) -> str | None:
    """Return the id of the newest snapshot that holds this one."""
    later = (each for each in snapshot_ids if each > snapshot_id)
    return max((each for each in later if run_of(each) == run_of(snapshot_id)), default=None)


def merge_from(
    segments: Sequence[tuple[str, int]], settled: int, added: int, *, is_checkpoint: bool
) -> int:
    """Return the index from which a file's segments are merged with `added` new bytes.

    Segments are given as key and size. The first `settled` belong to snapshots that stay.
    """
    usual = cutting.USUAL_SEGMENT_SIZE
    first_small = len(segments)
    while first_small:
        key, size = segments[first_small - 1]
        if size >= usual * 3 // 4 or not keys.holds_whole_rows(key):
            break
        first_small -= 1
    sizes = [size for _, size in segments] + [added if added <= usual else 0]
    # Settled ones are stored twice if they are merged, so that waits until there are many.
    if len(segments) - first_small >= _MOST_SETTLED and settled > first_small:
        carry = _carry(sizes, first_small, usual)
        if carry < settled:
            return carry
    start = max(first_small, min(settled, len(segments)))
    if not is_checkpoint or added > usual or sum(sizes[start:]) >= usual:
        while sum(sizes[start:]) > 3 * usual:
            start += 1
        return start
    return _carry(sizes, start, usual)


def _carry(sizes: list[int], start: int, usual: int) -> int:
    """As a counter carries: merge only several of a kind, so that a byte is seldom rewritten."""
    # Uneven turns are seldom of a kind, so the more segments wait, the less alike they must be.
    growth = min(6, max(2, 9 - (len(sizes) - start) / 5))
    for index in range(start, len(sizes) - _CARRY_AT + 1):
        total = sum(sizes[index:])
        if max(sizes[index:]) * growth <= total <= 2 * usual:
            return index
    return len(sizes) - 1
