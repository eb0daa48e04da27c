"""Choosing among the copies of a session that different machines have saved.

The newest snapshot need not be the best: closing a stale window saves a stale copy.
"""

from collections.abc import Sequence
from typing import NamedTuple

from archiver.agents import activity
from archiver.agents.activity import Said
from archiver.errors import Damaged
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents

type Saved = tuple[StoredSession, Manifest]


class Choice(NamedTuple):
    """The copy of a session to give, and the others that the user should hear of."""

    preferred: Saved
    diverged: list[Manifest]
    """The last snapshots of the copies that have conversation which the preferred one lacks."""
    stale: list[Manifest]
    """Those of the copies that were saved later, but have no conversation of their own."""


class _MachinesCopy:
    """The snapshots that one machine saved, oldest first."""

    def __init__(self, saved: list[Saved]) -> None:
        self.saved = saved
        stored, self.last = saved[-1]
        try:
            parse = agents.named(self.last.agent).rows
            said = activity.last_said(parse, stored.read_backward(self.last.transcript.segments))
        except Damaged:  # whoever reads the copy is told
            said = Said(activity.time_ns(self.last.last_active), "")
        self.said = said or Said(0, "")

    def has(self, uuid: str) -> bool:
        segments = {
            s.digest: (stored, s) for stored, m in self.saved for s in m.transcript.segments
        }
        try:
            return bool(uuid) and any(
                f'"{uuid}"'.encode() in stored.read(segment)
                for stored, segment in reversed(segments.values())
            )
        except Damaged:
            return False


def choose(snapshots: Sequence[Saved]) -> Choice:
    """Prefer the copy with the most recent conversation. `snapshots` are oldest first."""
    by_machine: dict[object, list[Saved]] = {}
    for stored, manifest in snapshots:
        machine = manifest.machine or (manifest.transcript_path, stored.archive.is_local)
        by_machine.setdefault(machine, []).append((stored, manifest))
    if len(by_machine) == 1:
        return Choice(snapshots[-1], [], [])

    copies = sorted(map(_MachinesCopy, by_machine.values()), key=lambda copy: copy.last.id)
    leading = _not_continued(copies)
    best = max(leading, key=lambda copy: (copy.said.time_ns, copy.last.id))
    diverged = [copy.last for copy in leading if copy is not best and copy.said.id]
    stale = [copy.last for copy in copies if copy.last.id > best.last.id]
    return Choice(best.saved[-1], diverged, [last for last in stale if last not in diverged])


def _not_continued(copies: list[_MachinesCopy]) -> list[_MachinesCopy]:
    """Leave out a copy that another continues, whatever their clocks said, or a later equals."""
    leading = list(copies)
    for copy in copies:
        if any(other.has(copy.said.id) for other in leading if other is not copy):
            leading.remove(copy)
    return leading


def describe(ref: str, choice: Choice) -> str | None:
    if not (others := choice.diverged or choice.stale):
        return None
    names = " and ".join(f"{ref}@{manifest.id}" for manifest in others)
    other = "has work that this one lacks" if choice.diverged else "was saved later, but has less"
    return (
        "this session's copies on different machines have diverged; this is the one with the most "
        f"recent conversation, and {names} {other}"
    )
