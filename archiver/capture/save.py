"""Saving sessions from their files, with no hook: `save`, `install` and the sweep."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from archiver_claude import paths

from archiver.capture import exclusion, files, naming, seal, sidecars, tidying
from archiver.capture.plan import Step
from archiver.capture.tickets import SAVE, Capture, Header, Part
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings import environment
from archiver.settings.environment import EnvironmentUrl
from archiver.settings.policy import Policy
from archiver.state.decisions import Decisions
from archiver.state.sessions import SessionState, Stamp
from archiver.system import posix, progress
from archiver.system.text import well_formed
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer.masking import fingerprints

IDLE_NS = 5 * 60 * 10**9
_DATED_COPY = re.compile(r"(.+)-([0-9]{13})")


class Source(NamedTuple):
    """A transcript file. Sorted, a session's dated copies come in order and before its own."""

    session_id: str
    undated: bool
    time: int
    path: str
    size: int


@dataclass
class Outcome:
    """What became of the files, and what could not be read or saved."""

    steps: Counter[Step] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)


class Saver:
    """One run over some files. One that fails is named, and the others are still saved."""

    def __init__(self, policy: Policy, environment_url: EnvironmentUrl | None = None) -> None:
        self._policy = policy
        self._environment_url = environment_url
        self._loose = cache(paths.loose_subagents)
        self._clients_own = os.path.realpath(paths.projects_folder()) + "/"
        self._secrets = fingerprints.of_environment()
        self._named: set[str] = set()
        self.outcome = Outcome()

    def save(self, places: Iterable[str]) -> Outcome:
        """Save the transcripts at these paths, or anywhere under them."""
        return self._save_all(source for place in places for source in self._find(place))

    def sweep(self, except_session: str | None = None, idle_ns: int = 0) -> Outcome:
        """Save every session on this machine that has changed, and then been left alone."""
        root = paths.projects_folder()
        folders = (os.path.join(root, name) for name in self._names_in(root))
        return self._save_all(
            source
            for folder in folders
            for source in self._in_folder(folder, self._names_in(folder))
            if keys.name_of(source.session_id) != except_session
            and abs(time.time_ns() - source.time) >= idle_ns
        )

    def _names_in(self, folder: str) -> list[str]:
        try:
            return posix.names_in(folder)
        except OSError as error:
            self._note_failure(error)
            return []

    def _find(self, place: str) -> Iterator[Source]:
        place = os.path.abspath(place)
        if not os.path.isdir(place):
            self._named.add(place)
            yield from self._source_at(place)
            return
        for folder, subfolders, names in os.walk(place, onerror=self._note_failure):
            if os.path.isfile(folder + ".jsonl") and paths.owns_its_folder(folder + ".jsonl"):
                subfolders.clear()
                continue
            yield from self._in_folder(folder, sorted(names))
            subfolders.sort()  # so that the same file gets a contested name each time
            if os.path.isfile(folder + ".jsonl"):
                subfolders[:] = [name for name in subfolders if name not in paths.SIDECAR_FOLDERS]
            elif "projects" in subfolders and "history.jsonl" in names:  # the client's own folder
                subfolders[:] = ["projects"]

    def _in_folder(self, folder: str, names: list[str]) -> Iterator[Source]:
        if not names:
            return
        others = {"history.jsonl"} if os.path.isdir(f"{folder}/projects") else set()
        for session_id, subagents in self._loose(folder).items():
            if f"{session_id}.jsonl" in names:
                others.update(subagents)
        for name in names:
            if name.lower().endswith(".jsonl") and name not in others and not name.startswith("."):
                yield from self._source_at(os.path.join(folder, name))

    def _source_at(self, path: str) -> Iterator[Source]:
        try:
            yield _source(path)
        except (ArchiverError, OSError) as error:
            # The client may remove a file at any moment.
            if path in self._named or not isinstance(error, FileNotFoundError):
                self._note_failure(error)

    def _save_all(self, sources: Iterable[Source]) -> Outcome:
        by_session: dict[str, list[Source]] = {}
        for source in sorted(set(sources)):
            if step := self._plain_skip(source):
                self.outcome.steps[step] += 1
            else:
                by_session.setdefault(source.session_id, []).append(source)
        total = sum(map(_size, by_session.values()))
        with progress.bar("saving", total) as advance:
            thorough = total <= files.THOROUGH_BUDGET
            jobs = in_order(
                lambda group: self._save_session(group, thorough, advance),
                by_session.values(),
                CPU_WORKERS,
                _size,
            )
            for steps in jobs:
                self.outcome.steps.update(steps)
        return self.outcome

    def _plain_skip(self, source: Source) -> Step | None:
        """Return why a file need not be sealed, where that shows without reading it all."""
        state = SessionState(keys.name_of(source.session_id))
        is_untouched = source.path == state.transcript_path and sidecars.are_as_saved(
            source.path, source.session_id, state, self._loose_of(source)
        )
        if is_untouched and state.is_pruned and source.path not in self._named:
            return Step.SKIP_PRUNED
        is_at_rest = not (state.is_pruned or state.is_checkpoint or state.has_leftovers)
        if is_untouched and is_at_rest and state.is_in_store():
            return Step.UNCHANGED
        if Decisions(state.session).is_deleted:
            return Step.SKIP_DELETED
        if exclusion.is_plainly_excluded(state.session, source.path, self._policy):
            return Step.SKIP_EXCLUDED
        return None

    def _loose_of(self, source: Source) -> list[str]:
        try:
            return self._loose(os.path.dirname(source.path)).get(source.session_id, [])
        except OSError:
            return []  # sealing meets this again, and reports it

    def _save_session(
        self, group: list[Source], thorough: bool, advance: progress.Advance
    ) -> list[Step]:
        steps: list[Step] = []
        for source in group:
            try:
                began = time.monotonic_ns()
                with files.opened(source.path) as (span, stamp):
                    step, left_out, is_untidy = seal.seal(
                        Capture(self._header(source, stamp, began), [span]),
                        self._policy,
                        thorough=thorough,
                        loose_subagents=self._loose,
                        advance=advance,
                    )
            except (ArchiverError, OSError, ValueError) as error:
                self.outcome.failures.append(f"{source.path} was not saved: {describe(error)}")
                continue
            if is_untidy:
                tidying.tidy(keys.name_of(source.session_id))
            steps.append(Step.WRITE if step is Step.FINISH else step)
            if left_out:
                self.outcome.failures.append(left_out)
        return steps

    def _header(self, source: Source, stamp: Stamp, began: int) -> Header:
        policy, given, ended = self._policy, self._environment_url, time.monotonic_ns()
        state = SessionState(keys.name_of(source.session_id))
        changed = stamp.mtime_ns if source.undated else source.time
        is_copy = not source.undated or self._is_copy(source.path, stamp, state)
        capture_id = os.urandom(4).hex()
        if is_copy:  # no state remembers a copy, so its id must come out the same each time
            capture_id = keys.short_hash(state.session, changed, stamp.size)
        name = paths.file_stem(source.session_id, state.session) + ".jsonl"
        return Header(
            session_id=source.session_id,
            transcript_path=source.path,
            user=policy.user,
            project=paths.project_of(source.path),
            time=min(max(changed, 0), time.time_ns()),
            capture_id=capture_id,
            event=SAVE,
            parts=[Part(name, [], stamp.size, stamp)],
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

    def _is_copy(self, path: str, stamp: Stamp, state: SessionState) -> bool:
        """Tell a second file of a session from its own, which the client sometimes moves."""
        real_path = os.path.realpath(path)
        if not state.transcript_path or real_path == os.path.realpath(state.transcript_path):
            return False
        known = state.transcript_stamp
        is_newer = not known or stamp.mtime_ns >= known.mtime_ns
        return not (is_newer and real_path.startswith(self._clients_own))

    def _note_failure(self, error: Exception) -> None:
        self.outcome.failures.append(describe(error))


def _source(path: str) -> Source:
    status = os.stat(path)
    name, time_ns = well_formed(os.path.splitext(os.path.basename(path))[0]), status.st_mtime_ns
    if dated := _DATED_COPY.fullmatch(name):
        name, time_ns = dated[1], int(dated[2]) * 10**6
    return Source(naming.session_id_for(name, path), not dated, time_ns, path, status.st_size)


def _size(group: list[Source]) -> int:
    return sum(source.size for source in group)
