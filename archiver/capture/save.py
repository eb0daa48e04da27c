"""Saving sessions from their files, with no hook: `save`, `install` and the sweep."""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archiver.agents import names
from archiver.agents.contract import Agent
from archiver.capture import exclusion, files, naming, seal, sidecars, tidying
from archiver.capture.header import Header, new_capture_id
from archiver.capture.plan import Step
from archiver.capture.tickets import SAVE, Capture, CapturedFile
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.format.snapshot import Snapshot
from archiver.plugin_host import agents
from archiver.settings import environment
from archiver.settings.environment import EnvironmentUrl
from archiver.settings.policy import Policy
from archiver.state.decisions import Decisions
from archiver.state.sessions import SessionState, Stamp
from archiver.system import native, progress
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
    agent: str


@dataclass
class SaveOutcome:
    """What became of the files, and what could not be read or saved."""

    steps: Counter[Step] = field(default_factory=Counter)
    failures: list[str] = field(default_factory=list)

    @property
    def has_saved(self) -> bool:
        return self.steps[Step.WRITE] > 0


class Saver:
    """One run over some files. One that fails is named, and the others are still saved."""

    def __init__(self, policy: Policy, environment_url: EnvironmentUrl | None = None) -> None:
        self._policy = policy
        self._environment_url = environment_url
        self._listings: dict[str, Any] = {}
        self._made: list[Snapshot | None] = []
        self._secrets = fingerprints.of_environment()
        self._named: set[str] = set()
        self.outcome = SaveOutcome()

    def save(self, places: Iterable[str]) -> SaveOutcome:
        """Save the transcripts at these paths, or anywhere under them."""
        return self._save_all(source for place in places for source in self._find(place))

    def sweep(
        self, swept: Iterable[Agent], except_session: str | None = None, idle_ns: int = 0
    ) -> SaveOutcome:
        """Save every session of these agents that has changed, and then been left alone."""
        return self._save_all(
            source
            for agent in swept
            for path in self._transcripts_of(agent)
            for source in self._source_at(path, [agent])
            if source.agent == agent.name
            and keys.name_of(source.session_id) != except_session
            and abs(time.time_ns() - source.time) >= idle_ns
        )

    def _transcripts_of(self, agent: Agent, folder: str | None = None) -> list[str]:
        try:
            if folder:
                return list(agent.transcripts_in(folder, self._add_failure))
            return list(agent.transcripts(self._add_failure))
        except (ArchiverError, OSError) as error:
            self._add_failure(error)
            return []

    def _find(self, place: str) -> Iterator[Source]:
        place, others = os.path.abspath(place), agents.others()
        if not os.path.isdir(place):
            self._named.add(place)
            yield from self._source_at(place, others)
            return
        for agent in agents.every():
            for path in self._transcripts_of(agent, place):
                # The default agent gives any file of rows, such as another agent's subagent.
                yield from (s for s in self._source_at(path, others) if s.agent == agent.name)

    def _source_at(self, path: str, candidates: list[Agent]) -> Iterator[Source]:
        try:
            yield _source(path, candidates)
        except (ArchiverError, OSError) as error:
            # The client may remove a file at any moment.
            if path in self._named or not isinstance(error, FileNotFoundError):
                self._add_failure(error)

    def _save_all(self, sources: Iterable[Source]) -> SaveOutcome:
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
        seal.announce(self._made)
        return self.outcome

    def _plain_skip(self, source: Source) -> Step | None:
        """Return why a file need not be sealed, where that shows without reading it all."""
        state, agent = SessionState(keys.name_of(source.session_id)), agents.named(source.agent)
        is_untouched = source.path == state.transcript_path and sidecars.are_as_saved(
            agent, source.path, source.session_id, state, self._listings
        )
        if is_untouched and state.is_pruned and source.path not in self._named:
            return Step.SKIP_PRUNED
        is_at_rest = not (state.is_pruned or state.is_checkpoint or state.has_leftovers)
        if is_untouched and is_at_rest and state.is_in_store():
            return Step.UNCHANGED
        if Decisions(state.session).is_deleted:
            return Step.SKIP_DELETED
        if exclusion.is_plainly_excluded(agent.hook, state.session, source.path, self._policy):
            return Step.SKIP_EXCLUDED
        return None

    def _save_session(
        self, group: list[Source], thorough: bool, advance: progress.Advance
    ) -> list[Step]:
        steps: list[Step] = []
        for source in group:
            try:
                began = time.perf_counter_ns()
                with files.opened(source.path) as (span, stamp):
                    step, left_out, is_untidy, made = seal.seal(
                        Capture(self._header(source, stamp, began), [span]),
                        self._policy,
                        thorough=thorough,
                        listings=self._listings,
                        advance=advance,
                    )
            except (ArchiverError, OSError, ValueError) as error:
                self.outcome.failures.append(f"{source.path} was not saved: {describe(error)}")
                continue
            self._made.append(made)
            if is_untidy:
                tidying.tidy(keys.name_of(source.session_id))
            steps.append(Step.WRITE if step is Step.FINISH else step)
            if left_out:
                self.outcome.failures.append(left_out)
        return steps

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
        real_path = os.path.realpath(source.path)
        if not state.transcript_path or real_path == os.path.realpath(state.transcript_path):
            return False
        known = state.transcript_stamp
        is_newer = not known or stamp.mtime_ns >= known.mtime_ns
        clients_own = agents.named(source.agent).hook.find("", source.session_id)
        return not (is_newer and clients_own and os.path.realpath(clients_own) == real_path)

    def _add_failure(self, error: Exception) -> None:
        self.outcome.failures.append(describe(error))


def _source(path: str, candidates: list[Agent]) -> Source:
    """A file that no agent knows is the default one's, and is named after itself."""
    status = os.stat(native.long_path(path))
    size, time_ns = status.st_size, status.st_mtime_ns
    if stat.S_ISREG(status.st_mode):
        for agent in candidates:
            if session_id := agent.session_id(path):
                return Source(well_formed(session_id), True, time_ns, path, size, agent.name)
    name = well_formed(os.path.splitext(os.path.basename(path))[0])
    if dated := _DATED_COPY.fullmatch(name):
        name, time_ns = dated[1], int(dated[2]) * 10**6
    session_id = naming.session_id_for(names.DEFAULT_AGENT, name, path)
    return Source(session_id, not dated, time_ns, path, size, names.DEFAULT_AGENT)


def _size(group: list[Source]) -> int:
    return sum(source.size for source in group)
