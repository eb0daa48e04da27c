"""Turning captures into snapshots.

The order is segments, manifest, queues, log entry, session state. The manifest commits the
snapshot, and sealing the same capture again finds it and finishes the rest.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

from archiver.capture import describing, exclusion, plan, secrets
from archiver.capture.files import FileWriter
from archiver.capture.header import Header
from archiver.capture.plan import Step
from archiver.capture.survey import Survey
from archiver.capture.tickets import Capture
from archiver.format import checkpoints, keys
from archiver.format.archive import LOCAL, Archive
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import home, sessions, store
from archiver.storage.folder import BatchedFolder
from archiver.system import progress
from archiver.system.batch import Batch
from archiver.system.text import count
from archiver.transfer import queueing
from archiver.transfer.queues import Queue

_MOST_NAMED = 5


class Sealed(NamedTuple):
    """What became of a capture."""

    step: Step
    left_out: str | None
    """The sidecars that could not be saved, and why."""
    is_untidy: bool
    """True if the store has checkpoints of the session that a later snapshot holds."""
    manifest: Manifest | None
    """The new snapshot's, if there is one."""


class Sealer:
    """Seals captures under one policy. `thorough` allows the slowest compression."""

    def __init__(
        self, policy: Policy, *, thorough: bool, advance: progress.Advance = progress.ignore
    ) -> None:
        self._policy, self._thorough, self._advance = policy, thorough, advance
        self._listings: dict[str, Any] = {}

    def seal(self, capture: Capture) -> Sealed:
        [sealed] = self._seal([capture], store.open_store(), commit=lambda: None)
        return sealed

    def seal_together(self, captures: list[Capture]) -> list[Sealed]:
        """Take each step for all, then sync them at once. They are of different sessions."""
        batch = Batch()
        try:
            archive = Archive(LOCAL, BatchedFolder(home.path("store"), batch))
            return self._seal(captures, archive, batch.commit)
        finally:
            batch.discard()

    def _seal(
        self, captures: list[Capture], archive: Archive, commit: Callable[[], None]
    ) -> list[Sealed]:
        names = {sessions.lock_name(keys.name_of(each.header.session_id)) for each in captures}
        with ExitStack() as held:
            for name in sorted(names):  # in one order, so that two batches cannot deadlock
                held.enter_context(home.lock(name))
            surveys = (Survey(capture, self._policy, self._listings) for capture in captures)
            sealings = [_Sealing(survey, archive) for survey in surveys]
            for sealing in sealings:
                sealing.write_segments(self._thorough, self._advance)
            commit()
            for sealing in sealings:
                sealing.write_manifest()
            commit()
            for sealing in sealings:
                sealing.queue_and_log()
            commit()
            return [sealing.finish() for sealing in sealings]


class _Sealing:
    """The steps for one capture, in order. Each does nothing unless the plan calls for it."""

    def __init__(self, survey: Survey, archive: Archive) -> None:
        self._survey, self._step = survey, plan.decide(survey.facts())
        self._target: StoredSession = survey.stored._replace(archive=archive)
        self._manifest = survey.half_sealed if self._step is Step.FINISH else None

    def write_segments(self, thorough: bool, advance: progress.Advance) -> None:
        if self._step is not Step.WRITE:
            return
        survey, newest = self._survey, self._survey.newest
        if newest and newest.id > survey.state.newest:  # a `save` may have been killed after it
            self._target.archive.put_log_entry(newest.snapshot)
        writer = FileWriter(
            self._target,
            survey.baseline,
            survey.settled_segments(),
            advance,
            thorough=thorough,
            is_checkpoint=survey.header.event == checkpoints.EVENT,
        )
        transcript = writer.write(survey.contents[0], is_transcript=True)
        others = {content.path: writer.write(content) for content in survey.contents[1:]}
        others = survey.sidecars.write(writer) | others
        has_every_file = survey.baseline.files.keys() <= {transcript.path, *others}
        holds_previous = writer.holds_baseline and has_every_file
        self._manifest = describing.manifest_of(
            survey,
            [transcript, *(others[path] for path in sorted(others))],
            replaces_previous=survey.follows_a_checkpoint and holds_previous,
        )

    def write_manifest(self) -> None:
        if self._step is Step.WRITE and self._manifest:
            secrets.keep_those_in(self._survey, self._manifest)
            self._target.put_manifest(self._manifest)

    def queue_and_log(self) -> None:
        if not (manifest := self._manifest):
            return
        survey, header = self._survey, self._survey.header
        for destination_id in header.destinations:
            queueing.queue_new(
                survey.stored,
                manifest,
                _queue_of(destination_id, header),
                survey.policy,
                user=header.pinned_user,
                may_wait=manifest.event == checkpoints.EVENT and not header.is_awaited,
            )
        self._target.archive.put_log_entry(manifest.snapshot)

    def finish(self) -> Sealed:
        survey, step = self._survey, self._step
        if self._manifest:
            if not survey.header.is_copy:
                survey.decisions.mark_saved()
            _remember(survey, self._manifest)
        elif step is Step.UNCHANGED and survey.previous:
            _remember(survey, survey.previous)
        elif step is Step.SKIP_EXCLUDED and (folder := survey.excluded_folder):
            exclusion.mark(survey.state.session, folder, survey.all_folders.projects, survey.policy)
        is_kept = step in (Step.WRITE, Step.FINISH, Step.UNCHANGED)
        left_out = _name_left_out(survey.sidecars.left_out) if is_kept else None
        return Sealed(step, left_out, survey.state.has_leftovers, self._manifest)


def _queue_of(destination_id: str, header: Header) -> Queue:
    queue = Queue(destination_id)
    if header.environment_url and environment.is_environment_id(destination_id):
        url = header.environment_url
        queue.address_to(name=environment.URL_VARIABLE, place=environment.place_of(url), url=url)
    return queue


def _remember(survey: Survey, manifest: Manifest) -> None:
    header, state = survey.header, survey.state
    if manifest.id >= state.newest:
        state.newest, state.is_checkpoint = manifest.id, manifest.event == checkpoints.EVENT
        if not header.is_copy:
            state.transcript_path, state.is_pruned = header.transcript_path, False
            state.stamps, state.read_at = survey.stamps | survey.sidecars.stamps, header.ended
    ids = {*survey.ids, manifest.id}
    state.has_leftovers = len(checkpoints.unheld(ids)) < len(ids)
    state.save()


def _name_left_out(reasons: list[str]) -> str | None:
    if not reasons:
        return None
    named = list(dict.fromkeys(reasons))
    if len(named) > _MOST_NAMED:
        named[_MOST_NAMED:] = [f"and {count(len(named) - _MOST_NAMED, 'more sidecar')}"]
    return f"a session was saved without some of its sidecars: {'; '.join(named)}"
