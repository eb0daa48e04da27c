"""Turning a capture into a snapshot.

The order is segments, manifest, queues, log entry, session state. The manifest commits the
snapshot, and sealing the same capture again finds it and finishes the rest.
"""

import os
from typing import Any, NamedTuple

from archiver.capture import describing, exclusion, late_rows, plan, secrets, spool, tidying, turns
from archiver.capture.files import FileWriter
from archiver.capture.header import Header
from archiver.capture.plan import Step
from archiver.capture.survey import Survey
from archiver.capture.tickets import Capture, read_ticket
from archiver.errors import ArchiverError, describe
from archiver.format import checkpoints, keys
from archiver.format.manifest import Manifest
from archiver.format.snapshot import Snapshot
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import problems, sessions
from archiver.system import disk, native, progress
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
    snapshot: Snapshot | None
    """The new one, if there is one."""


def seal_waiting() -> str | None:
    """Seal every ticket in the spool. Return what went wrong, if any has to stay there."""
    failure, stuck, made = None, set(), []
    for ticket in spool.waiting():
        if spool.session_of(ticket) not in stuck:  # a session's tickets must not change places
            try:
                made.append(_seal_ticket(ticket))
            except (ArchiverError, OSError, ValueError) as error:
                failure = f"{ticket} is safe, but not yet in the store: {describe(error)}"
                stuck.add(spool.session_of(ticket))
    if failure:
        problems.report(problems.SPOOL, failure)
    elif os.path.isdir(spool.folder()):
        problems.clear(problems.SPOOL)
        disk.remove_abandoned(spool.folder())
    announce(made)
    return failure


def announce(snapshots: list[Snapshot | None]) -> None:
    """Tell plugins last, and with no lock held, since they may be slow or read the store."""
    for snapshot in filter(None, snapshots):
        from archiver.plugin_host import registry

        registry.load().announce_sealed(snapshot)


def _seal_ticket(ticket: str) -> Snapshot | None:
    try:
        with disk.Lock(ticket, create=False), open(disk.open_regular(ticket), "rb") as file:
            try:
                capture = read_ticket(file.fileno())
            except (ValueError, LookupError) as error:
                _set_aside(ticket, error)
                return None
            if capture.header.awaits_late_rows:
                late_rows.add_by_path(ticket, capture.header)
                capture = read_ticket(file.fileno())
            sealed = _seal_capture(ticket, capture)
            disk.remove(ticket)
        if sealed and sealed.is_untidy:
            tidying.tidy(spool.session_of(ticket))
    except FileNotFoundError as error:
        if error.filename != ticket:  # otherwise another process has sealed it
            raise
        return None
    return sealed.snapshot if sealed else None


def _set_aside(ticket: str, error: Exception) -> None:
    if spool.is_turn(ticket):  # it was not synced, and had nothing of its own
        disk.remove(ticket)
        return
    aside = os.path.join(spool.folder(), "unreadable-" + os.path.basename(ticket))
    native.replace(ticket, aside)
    problems.report(problems.HOOK, f"a ticket is damaged ({error}); it is kept as {aside}")


def _seal_capture(ticket: str, capture: Capture) -> Sealed | None:
    policy = Policy()
    if capture.header.parts:
        sealed = seal(capture, policy, thorough=True)
    else:
        try:
            with turns.captured(ticket, capture.header, policy) as turn:
                if not turn:
                    return None
                sealed = seal(turn, policy, thorough=True)
        except (ArchiverError, OSError) as error:
            # Keeping the ticket would hold up the session's others, and the next turn tries again.
            problems.report(problems.HOOK, f"a turn was not saved: {describe(error)}")
            return None
    if sealed.left_out:
        problems.report(problems.HOOK, sealed.left_out)
    return sealed


def seal(
    capture: Capture,
    policy: Policy,
    *,
    thorough: bool,
    listings: dict[str, Any] | None = None,
    advance: progress.Advance = progress.ignore,
) -> Sealed:
    with sessions.lock(keys.name_of(capture.header.session_id)):
        survey = Survey(capture, policy, {} if listings is None else listings)
        step = plan.decide(survey.facts())
        made = None
        if step is Step.WRITE:
            _finish(survey, made := _write(survey, thorough, advance))
        elif step is Step.FINISH and survey.half_sealed:
            _finish(survey, made := survey.half_sealed)
        elif step is Step.UNCHANGED and survey.previous:
            _remember(survey, survey.previous)
        elif step is Step.SKIP_EXCLUDED and survey.excluded_folder:
            its_projects = survey.all_folders.projects
            exclusion.mark(survey.state.session, survey.excluded_folder, its_projects, policy)
    is_kept = step in (Step.WRITE, Step.FINISH, Step.UNCHANGED)
    left_out = _name_left_out(survey.sidecars.left_out) if is_kept else None
    return Sealed(step, left_out, survey.state.has_leftovers, made.snapshot if made else None)


def _write(survey: Survey, thorough: bool, advance: progress.Advance) -> Manifest:
    stored, newest = survey.stored, survey.newest
    if newest and newest.id > survey.state.newest:  # a `save` may have been killed after it
        stored.archive.put_log_entry(newest.snapshot)
    writer = FileWriter(
        stored,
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
    manifest = describing.manifest_of(
        survey,
        [transcript, *(others[path] for path in sorted(others))],
        replaces_previous=survey.follows_a_checkpoint and writer.holds_baseline and has_every_file,
    )
    secrets.keep_those_in(survey, manifest)
    stored.put_manifest(manifest)
    return manifest


def _finish(survey: Survey, manifest: Manifest) -> None:
    header = survey.header
    may_wait = manifest.event == checkpoints.EVENT and not header.is_awaited
    for destination_id in header.destinations:
        queue = _queue_of(destination_id, header)
        queueing.queue_new(
            survey.stored,
            manifest,
            queue,
            survey.policy,
            user=header.pinned_user,
            may_wait=may_wait,
        )
    survey.stored.archive.put_log_entry(manifest.snapshot)
    if not header.is_copy:
        survey.decisions.mark_saved()
    _remember(survey, manifest)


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
