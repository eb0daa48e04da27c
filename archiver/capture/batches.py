"""Sealing many transcript files: small ones in batches, and the batches on every processor."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from archiver.agents import names
from archiver.capture import files, tidying
from archiver.capture.header import Header, new_capture_id
from archiver.capture.plan import Step
from archiver.capture.sealer import Sealed, Sealer
from archiver.capture.tickets import SAVE, Capture, CapturedFile
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.format.snapshot import Snapshot
from archiver.plugin_host import agents
from archiver.settings import environment
from archiver.settings.environment import EnvironmentUrl
from archiver.settings.policy import Policy
from archiver.state import sessions
from archiver.state.sessions import SessionState, Stamp
from archiver.system import progress
from archiver.system.threads import in_order
from archiver.transfer.masking import fingerprints

_MOST_FILES = 40
_MOST_BYTES = 16 << 20
_SECONDS_PER_FILE = 0.001
"""Only the Python counts. Threads already share the hashing and the compression."""


class Source(NamedTuple):
    """A transcript file. Sorted, a session's dated copies come in order and before its own."""

    session_id: str
    undated: bool
    time: int
    path: str
    size: int
    agent: str


@dataclass
class SaveOutcome:
    """What became of the files, and what could not be read or saved."""

    steps: Counter[Step] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)
    file_bytes: int = 0
    segment_bytes: int = 0
    """The size of the new snapshots' files, and of the segments that hold them."""

    @property
    def has_saved(self) -> bool:
        return self.steps[Step.WRITE] > 0

    def count(self, sealed: Sealed) -> None:
        self.steps[Step.WRITE if sealed.step is Step.FINISH else sealed.step] += 1
        if sealed.left_out:
            self.failures.append(sealed.left_out)
        if manifest := sealed.manifest:
            self.file_bytes += manifest.size
            self.segment_bytes += sum(segment.stored or 0 for segment in set(manifest.segments))

    def add(self, other: SaveOutcome) -> None:
        self.steps += other.steps
        self.failures += other.failures
        self.file_bytes += other.file_bytes
        self.segment_bytes += other.segment_bytes


class SavedBatch(NamedTuple):
    """What became of a batch."""

    outcome: SaveOutcome
    snapshots: list[Snapshot]
    untold_bytes: int
    """Those that the progress bar has not heard of."""


def size_of(sources: list[Source]) -> int:
    return sum(source.size for source in sources)


def seconds_for(sources: list[Source]) -> float:
    return len(sources) * _SECONDS_PER_FILE


def batches_of(by_session: dict[str, list[Source]]) -> list[list[Source]]:
    """Return small files of different sessions together, and any other session's files apart."""
    apart, together = [], [list[Source]()]
    # In the order of their locks, so that only neighbouring batches need the same one.
    for session_id in sorted(by_session, key=lambda each: sessions.lock_name(keys.name_of(each))):
        sources = by_session[session_id]
        if len(sources) > 1 or size_of(sources) > _MOST_BYTES:
            apart.append(sources)
            continue
        if len(together[-1]) == _MOST_FILES or size_of(together[-1]) > _MOST_BYTES:
            together.append([])
        together[-1] += sources
    return [*apart, *_with_neighbours_apart([batch for batch in together if batch])]


def _with_neighbours_apart(batches: list[list[Source]]) -> list[list[Source]]:
    """Order batches so that those which run at the same time do not wait for each other."""
    stride = 2 + len(batches) // 32
    return [batch for first in range(stride) for batch in batches[first::stride]]


class BatchSaver:
    """Seals batches of files, here or in a helper process."""

    def __init__(
        self,
        policy: Policy,
        environment_url: EnvironmentUrl | None,
        named: set[str],
        total_size: int,
        advance: progress.Advance,
    ) -> None:
        """`named` has the paths that the user gave one by one."""
        self._policy, self._environment_url, self._named = policy, environment_url, named
        self._thorough, self._advance = total_size <= files.THOROUGH_BUDGET, advance
        self._secrets = fingerprints.of_environment()

    def __getstate__(self) -> dict[str, object]:
        """A helper process has no progress bar."""
        return vars(self) | {"_advance": progress.ignore}

    def save_all(self, batches: list[list[Source]]) -> Iterator[SavedBatch]:
        sealer = Sealer(self._policy, thorough=self._thorough, advance=self._advance)
        return in_order(lambda batch: self._save(sealer, batch), batches, 2, size_of)

    def _save(self, sealer: Sealer, sources: list[Source]) -> SavedBatch:
        outcome, snapshots = SaveOutcome(), []
        results = self._together(sealer, sources) or self._one_by_one(sealer, sources, outcome)
        for source, sealed in results:
            if sealed.is_untidy:
                tidying.tidy(keys.name_of(source.session_id))
            outcome.count(sealed)
            if sealed.manifest:
                snapshots.append(sealed.manifest.snapshot)
        untold = size_of(sources) if self._advance is progress.ignore else 0
        return SavedBatch(outcome, snapshots, untold)

    def _together(self, sealer: Sealer, sources: list[Source]) -> list[tuple[Source, Sealed]]:
        """Return nothing if they must be tried one by one, which shows the file at fault."""
        if len({source.session_id for source in sources}) == 1:
            return []
        try:
            with ExitStack() as open_files:
                captures = [self._capture(source, open_files) for source in sources]
                return list(zip(sources, sealer.seal_together(captures), strict=True))
        except ArchiverError, OSError, ValueError:
            return []

    def _one_by_one(
        self, sealer: Sealer, sources: list[Source], outcome: SaveOutcome
    ) -> Iterator[tuple[Source, Sealed]]:
        for source in sources:
            try:
                with ExitStack() as open_files:
                    sealed = sealer.seal(self._capture(source, open_files))
            except (ArchiverError, OSError, ValueError) as error:
                outcome.failures.append(f"{source.path} was not saved: {describe(error)}")
            else:
                yield source, sealed

    def _capture(self, source: Source, open_files: ExitStack) -> Capture:
        began = time.perf_counter_ns()
        span, stamp = open_files.enter_context(files.opened(source.path))
        return Capture(self._header(source, stamp, began), [span])

    def _header(self, source: Source, stamp: Stamp, began: int) -> Header:
        policy, given, ended = self._policy, self._environment_url, time.perf_counter_ns()
        state = SessionState(keys.name_of(source.session_id))
        changed = stamp.mtime_ns if source.undated else source.time
        is_copy = not source.undated or self._is_copy(source, stamp, state)
        capture_id = new_capture_id()
        if is_copy:  # no state remembers a copy, so its id must come out the same each time
            capture_id = keys.short_hash(state.session, changed, stamp.size)
        name = names.file_stem(source.session_id, state.session) + ".jsonl"
        return Header(
            agent=source.agent,
            session_id=source.session_id,
            transcript_path=source.path,
            user=policy.user,
            project=agents.named(source.agent).hook.project_of(source.path),
            time=min(max(changed, 0), time.time_ns()),
            capture_id=capture_id,
            event=SAVE,
            parts=[CapturedFile(name, [], stamp.size, stamp)],
            began=began,
            ended=ended,
            destinations=[*policy.destinations, *([given.id] if given else [])],
            environment_url=given.storable_url if given else None,
            secrets=self._secrets,
            pinned_user=environment.user(),
            is_copy=is_copy,
            is_dated=not source.undated,
            is_named=source.path in self._named,
        )

    def _is_copy(self, source: Source, stamp: Stamp, state: SessionState) -> bool:
        """Tell a second file of a session from its own, which the client sometimes moves."""
        if state.transcript_path in ("", source.path):
            return False
        real_path = os.path.realpath(source.path)
        if real_path == os.path.realpath(state.transcript_path):
            return False
        known = state.transcript_stamp
        is_newer = not known or stamp.mtime_ns >= known.mtime_ns
        clients_own = agents.named(source.agent).hook.find("", source.session_id)
        return not (is_newer and clients_own and os.path.realpath(clients_own) == real_path)
