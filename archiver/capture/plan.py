"""What to do with a capture. These decisions are pure: they read and write nothing."""

from enum import Enum
from typing import NamedTuple

from archiver.capture.header import Header
from archiver.format import keys
from archiver.state.sessions import SessionState

_MICROSECOND = 1000
_OVERTAKING_NS = 60 * 10**9


class Step(Enum):
    """What sealing does. Each value is how `save` counts it."""

    WRITE = "saved"
    FINISH = "finished"
    """Its snapshot was committed by a process that was then killed."""
    UNCHANGED = "unchanged"
    SKIP_EMPTY = "empty"
    SKIP_EXCLUDED = "excluded"
    SKIP_DELETED = "deleted earlier"
    SKIP_PRUNED = "pruned earlier"
    SKIP_RESTORED = "restored and not added to"


class Facts(NamedTuple):
    """All that the decision depends on."""

    is_compaction: bool = False
    is_dated_copy: bool = False
    is_named: bool = False
    """The user gave this very file to `save`."""
    is_half_sealed: bool = False
    """The store has this capture, or its content, in a snapshot whose sealing may be unfinished."""
    is_sealed: bool = False
    is_same_as_previous: bool = False
    ends_a_run: bool = False
    """The previous snapshot is a checkpoint, and this one is not."""
    is_empty: bool = False
    is_excluded: bool = False
    was_deleted: bool = False
    was_pruned: bool = False
    is_as_when_pruned: bool = False
    is_as_when_restored: bool = False


def decide(facts: Facts) -> Step:
    if facts.was_deleted and not facts.is_compaction:
        return Step.SKIP_DELETED
    if facts.is_half_sealed:
        return Step.FINISH
    if facts.is_sealed:
        return Step.UNCHANGED
    if facts.is_excluded:
        return Step.SKIP_EXCLUDED
    if facts.is_compaction:  # an event in itself, even if no byte has changed
        return Step.WRITE
    if facts.is_as_when_pruned and not facts.is_named:
        return Step.SKIP_PRUNED
    if facts.is_as_when_restored:
        return Step.SKIP_RESTORED
    if facts.is_empty:
        return Step.SKIP_EMPTY
    # A pruning that was killed leaves snapshots that are about to go.
    is_worth_a_repeat = facts.is_dated_copy or facts.was_pruned or facts.ends_a_run
    if facts.is_same_as_previous and not is_worth_a_repeat:
        return Step.UNCHANGED
    return Step.WRITE


def snapshot_id(header: Header, state: SessionState, last_id: str, last_size: int) -> str:
    """Return an id that sorts after `last_id`, unless the capture is older than that snapshot."""
    if not last_id:
        return keys.snapshot_id(header.time, header.capture_id)
    last_time = keys.time_of(last_id)
    is_shorter = header.parts[0].stamp.size < last_size
    if header.is_copy:
        is_older = header.time < last_time or (is_shorter and bool(state.stamps))
    else:  # of two hooks at once, the one that looked first may be the second to finish
        is_older = is_shorter and state.read_at - _OVERTAKING_NS < header.began < state.read_at
    if is_older:
        return keys.snapshot_id(min(header.time, last_time - _MICROSECOND), header.capture_id)
    return keys.snapshot_id(max(header.time, last_time + _MICROSECOND), header.capture_id)
