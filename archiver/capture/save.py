"""Saving sessions from their files, with no hook: `save`, `install` and the sweep."""

import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from typing import Any

from archiver.agents import names
from archiver.agents.contract import Agent
from archiver.capture import exclusion, naming, seal, sidecars
from archiver.capture.batches import (
    BatchSaver,
    SaveOutcome,
    Source,
    batches_of,
    seconds_for,
    size_of,
)
from archiver.capture.plan import Step
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.format.snapshot import Snapshot
from archiver.plugin_host import agents
from archiver.settings.environment import EnvironmentUrl
from archiver.settings.policy import Policy
from archiver.state.decisions import Decisions
from archiver.state.sessions import SessionState
from archiver.system import native, processes, progress
from archiver.system.text import well_formed

IDLE_NS = 5 * 60 * 10**9
_DATED_COPY = re.compile(r"(.+)-([0-9]{13})")


class Saver:
    """One run over some files. One that fails is named, and the others are still saved."""

    def __init__(self, policy: Policy, environment_url: EnvironmentUrl | None = None) -> None:
        self._policy = policy
        self._environment_url = environment_url
        self._listings: dict[str, Any] = {}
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
        total = sum(map(size_of, by_session.values()))
        made: list[Snapshot | None] = []
        with progress.bar("saving", total) as advance:
            work = BatchSaver(self._policy, self._environment_url, self._named, total, advance)
            for saved in processes.spread(work.save_all, batches_of(by_session), seconds_for):
                self.outcome.add(saved.outcome)
                made += saved.snapshots
                advance(saved.untold_bytes)
        seal.announce(made)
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
