"""Reading all that sealing must know of a capture and of the store. Nothing here writes."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any

from archiver.agents import trail
from archiver.agents.contract import LiveSession
from archiver.agents.event import PRE_COMPACT
from archiver.agents.rows import is_bookkeeping
from archiver.capture import plan
from archiver.capture.files import Baseline, Content
from archiver.capture.sidecars import Sidecars
from archiver.capture.tickets import SAVE, Capture
from archiver.errors import Damaged
from archiver.format import checkpoints, keys, log
from archiver.format.manifest import Folders, Manifest
from archiver.plugin_host import agents
from archiver.settings.policy import Policy
from archiver.state import home, store
from archiver.state.decisions import Decisions, hash_of_end
from archiver.system import native
from archiver.system.span import MAX_LINE_SIZE, lines
from archiver.system.text import well_formed
from archiver.transfer import whereabouts
from archiver.transfer.whereabouts import Whereabouts

_SCAN_SIZE = 1 << 18


class Survey:
    """A capture, set against its session's snapshots. The caller holds the session's lock."""

    def __init__(self, capture: Capture, policy: Policy, listings: dict[str, Any]) -> None:
        self.header = header = capture.header
        self.agent, self.policy = agents.named(header.agent), policy
        self.state = state = store.state_of(keys.name_of(header.session_id))
        state.user = state.user or well_formed(header.user)
        self.decisions = Decisions(state.session)
        self.stored = store.session_of(state)
        self.ids = list(self.stored.manifests())

        self.newest = self._last_sound(self.ids)
        last_id = max([*filter(keys.has_real_date, [state.newest]), *self.ids], default="")
        last_size = self.newest.transcript.size if self.newest else 0
        self.snapshot_id = plan.snapshot_id(header, state, last_id, last_size)
        self.previous = self.newest
        if self.newest and self.newest.id > self.snapshot_id:
            self.previous = self._last_sound([i for i in self.ids if i < self.snapshot_id])

        self.baseline = Baseline(self.stored, self.previous or self.newest)
        self.contents = [
            self.baseline.extended(Content(part.path, part.base, rest))
            for part, rest in zip(header.parts, capture.remainders, strict=True)
        ]
        self.sidecars = self._survey_sidecars(listings)
        self.stamps = {part.path: part.stamp for part in header.parts}

    def facts(self) -> plan.Facts:
        header, state = self.header, self.state
        is_compaction = header.event == PRE_COMPACT
        if header.is_copy:
            is_as_when_pruned = self.snapshot_id < state.newest
        else:
            is_as_when_pruned = state.has_stamps(self.stamps | self.sidecars.stamps)
        return plan.Facts(
            is_compaction=is_compaction,
            is_dated_copy=header.is_dated and header.is_copy,
            is_named=header.is_named,
            is_half_sealed=self.half_sealed is not None,
            is_sealed=self._own is not None,
            is_same_as_previous=self._is_same_as_previous,
            ends_a_run=self.follows_a_checkpoint and header.event != checkpoints.EVENT,
            is_empty=header.event != SAVE and not self.previous and not header.parts[0].stamp.size,
            is_excluded=self.excluded_folder is not None,
            was_deleted=self.decisions.is_deleted,
            was_pruned=state.is_pruned,
            is_as_when_pruned=state.is_pruned and is_as_when_pruned,
            is_as_when_restored=not header.is_copy and self._only_bookkeeping_since_restore(),
        )

    @property
    def follows_a_checkpoint(self) -> bool:
        newest = self.newest
        is_newest = newest is not None and newest is self.previous and not self.header.is_copy
        return is_newest and newest is not None and newest.event == checkpoints.EVENT

    def settled_segments(self) -> set[str]:
        """Return the keys of the segments that the last snapshot which stays has."""
        staying = self.previous or self.newest
        if staying and self.follows_a_checkpoint:
            run = checkpoints.run_of(staying.id)
            staying = self._last_sound([i for i in self.ids if checkpoints.run_of(i) != run])
        return {segment.key for segment in staying.segments} if staying else set()

    @cached_property
    def half_sealed(self) -> Manifest | None:
        """The snapshot of this capture, or of its content, if sealing it must be finished."""
        header = self.header
        if self._own:
            is_done = header.event == SAVE and self.is_logged(self._own)
            return None if is_done else self._own
        if header.event == PRE_COMPACT or not (self.previous and self._is_same_as_previous):
            return None
        is_done = self.previous.id <= self.state.newest or self.is_logged(self.previous)
        return None if is_done else self.previous

    @staticmethod
    def is_logged(manifest: Manifest) -> bool:
        return os.path.exists(native.long_path(home.path("store", log.key_of(manifest.snapshot))))

    @cached_property
    def excluded_folder(self) -> str | None:
        if not self.policy.exclude:
            return None
        return self.policy.first_excluded(sorted(self.all_folders.all))

    @cached_property
    def hidden_folders(self) -> Folders:
        """The folders that the rows do not show, for the new manifest."""
        header, known = self.header, self.newest and self.newest.folders
        if not known:
            opening = lines(self.blocks(self.contents[0]))
            summary = trail.opening_summary(self.agent.rows, opening)
            known = whereabouts.inherited(self.agent, summary, header.session_id)
        here = [well_formed(header.hook_folder)] if header.hook_folder else []
        return known | Folders(projects=frozenset(here))

    @cached_property
    def all_folders(self) -> Folders:
        """Every folder that the session has been in, with this capture's rows."""
        header, decisions, stored = self.header, self.decisions, Whereabouts(self.stored)
        found = stored.ever() | self.hidden_folders
        others = [header.project, header.cwd, *decisions.excluded_in, *decisions.earlier_projects]
        found |= Folders(visited=frozenset(filter(None, others)))
        for content in chain(self.contents, self.sidecars.changed_rows()):
            try:
                start = stored.trail_after(self.agent, content.base)
            except Damaged:  # nothing can read those rows, or send them
                start = trail.Trail()
            followed = start.continued(self.agent.rows, lines(content.rest.blocks()))
            found |= whereabouts.folders_of(followed, is_beginning=not self.newest)
        return found

    def blocks(self, content: Content) -> Iterator[bytes]:
        """Yield the start of a file, up to any damage."""
        try:
            yield from map(self.stored.read, content.base)
        except Damaged:
            return
        yield from content.rest.first(MAX_LINE_SIZE).blocks()

    def blocks_backward(self, content: Content) -> Iterator[bytes]:
        """Yield a file's blocks from its end, up to any damage."""
        yield from content.rest.blocks_backward()
        try:
            yield from self.stored.read_backward(content.base)
        except Damaged as error:
            home.log(str(error))

    @cached_property
    def _own(self) -> Manifest | None:
        capture_id = self.header.capture_id
        if own := self._last_sound([i for i in self.ids if i.endswith(capture_id)]):
            return own
        # A snapshot that replaces a checkpoint has that one's ending, and says whose it is.
        since = keys.snapshot_id(self.header.time, "")
        recent = (self._last_sound([i]) for i in self.ids if i >= since)
        return next((each for each in recent if each and each.capture_id == capture_id), None)

    @cached_property
    def _is_same_as_previous(self) -> bool:
        return (
            self.previous is not None
            and not self.sidecars.have_changed
            and all(map(self.baseline.has, self.contents))
        )

    def _last_sound(self, snapshot_ids: list[str]) -> Manifest | None:
        for snapshot_id in reversed(snapshot_ids):
            try:
                return self.stored.read_manifest(keys.manifest_key(snapshot_id))
            except Damaged as error:
                home.log(f"{error}; the next snapshot does not build on it")
        return None

    def _survey_sidecars(self, listings: dict[str, Any]) -> Sidecars:
        header, surveyed = self.header, Sidecars(self.baseline)
        captured = {part.path for part in header.parts}
        rest = self.contents[0].rest
        live = LiveSession(
            session_id=header.session_id,
            transcript=header.transcript_path,
            stem=header.parts[0].path.removesuffix(".jsonl"),
            saved_paths=self.baseline.files,
            new_rows=lambda: (rest.first(_SCAN_SIZE).read(), rest.last(_SCAN_SIZE).read()),
            on_error=surveyed.add_failure,
            listings=listings,
        )
        found = self.agent.sidecars(live)
        found = {path: source for path, source in found.items() if path not in captured}
        if self.previous:
            surveyed.carry_over(captured, found)
        known = self.state.stamps if self.previous and self.previous.id == self.state.newest else {}
        surveyed.compare(found, known, [part.stamp.size for part in header.parts])
        return surveyed

    def _only_bookkeeping_since_restore(self) -> bool:
        restored_size, transcript = self.decisions.restored_size, self.contents[0]
        stored_size = sum(segment.size for segment in transcript.base)
        if not restored_size or stored_size + transcript.rest.size < restored_size:
            return False
        restored = transcript.rest.first(max(restored_size - stored_size, 0))
        if not stored_size and self.decisions.restored_end not in ("", hash_of_end(restored)):
            return False
        added = transcript.rest.after(restored.size)
        return all(is_bookkeeping(self.agent.rows(line)) for line in lines(added.blocks()))
