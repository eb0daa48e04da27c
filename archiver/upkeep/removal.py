"""Removing whole sessions: log entries, then manifests, then segments.

In that order a crash leaves no manifest without its segments, and a second run finishes the job.
"""

import errno
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from archiver.capture import seal, spool
from archiver.errors import AccessDenied, ArchiverError, Damaged, NotFound
from archiver.format import keys, log
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.stored_session import Contents, StoredSession
from archiver.reading import titles
from archiver.reading.index import updating
from archiver.reading.refs import Ref
from archiver.settings.policy import Policy
from archiver.state import hook_memory, sessions, store
from archiver.state.decisions import Decisions
from archiver.system import disk, progress
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer import queues, receipts, whereabouts
from archiver.transfer.queues import Queue


@dataclass
class Removal:
    """A session that is to be removed from one archive, as it was when it was listed."""

    stored: StoredSession
    contents: Contents
    log_keys: set[str] = field(default_factory=set)

    @property
    def newest(self) -> str:
        return max(self.contents.manifests, default="")


def named(archive: Archive, text: str) -> list[Removal]:
    """Return the one session that a REF names, even if only its remains are left."""
    ref = Ref.parse(text)
    if ref.id:
        raise ArchiverError(
            "snapshots share their data, so only a whole session can be deleted; leave out @ID"
        )
    stored_sessions = ref.sessions_in(archive)
    if not stored_sessions and not ref.is_an_id:
        stored_sessions = [
            archive.session(*each.split("/")) for each in titles.sessions_named(archive, text)
        ]
    if not stored_sessions:
        raise NotFound(
            f"no session matches {text!r} in {archive.name}; `archiver list` shows what there is"
        )
    if len(stored_sessions) > 1:
        raise ref.ambiguous(f"{stored.user}/{stored.name}" for stored in stored_sessions)
    return _with_log(archive, [Removal(stored_sessions[0], stored_sessions[0].contents())])


def older_than(archive: Archive, cutoff_ns: int, user: str | None) -> tuple[list[Removal], int]:
    """Return the sessions with no snapshot since a time, and how many more are still owed."""
    cutoff = keys.snapshot_id(max(cutoff_ns, 0), "")
    old = []
    for name in archive.chosen_users(user):
        for stored, contents in archive.sessions(name).items():
            removal = Removal(stored, contents)
            # Fresh segments with no manifest are a save or a push that is under way.
            under_way = not contents.manifests and any(map(_is_fresh, contents.segments))
            if removal.newest < cutoff and not (under_way and not _was_removed_here(stored)):
                old.append(removal)
    owed = queues.owed_sessions() if archive.is_local else set()
    free = [removal for removal in old if removal.stored.name not in owed]
    return _with_log(archive, free), len(old) - len(free)


def remove(archive: Archive, removals: list[Removal], *, deleting: bool) -> int:
    """Prune or delete sessions. Return how many went: one that came back to life is not pruned."""
    with ExitStack() as held, progress.bar("removing", len(removals), " sessions") as advance:
        work: Callable[[Removal], bool]
        if archive.is_local:
            held.enter_context(spool.removal_lock(removing=True, wait=True))
            seal.seal_waiting()
            work = partial(_remove_here, owed=queues.owed_sessions(), deleting=deleting)
        else:
            own_queues = queues.to_place(archive.place)
            for queue in own_queues:
                held.enter_context(queue.lock())
            user = keys.name_of(Policy().user)
            work = partial(_remove_there, own_queues=own_queues, user=user, deleting=deleting)
        gone = set()
        outcomes = in_order(work, removals, NETWORK_WORKERS)
        for removal, removed in zip(removals, outcomes, strict=True):
            if removed:
                gone.add((removal.stored.user, removal.stored.name))
            advance(1)
    if not archive.is_local:
        for owner in {each.stored.user for each in removals if _has_old_entry(each)}:
            archive.mark_backdated(owner)
    updating.forget(archive, gone)
    return len(gone)


def is_own(stored: StoredSession, user: str) -> bool:
    """Tell whether a session at a destination is one that this user's machines send."""
    local_user = store.state_of(stored.name).user
    return stored.user == user or bool(local_user and stored.user == keys.name_of(local_user))


def _remove_here(removal: Removal, owed: set[str], deleting: bool) -> bool:
    stored, session = removal.stored, removal.stored.name
    with sessions.lock(session):
        now = Removal(stored, stored.contents(), removal.log_keys)
        if now.contents.manifests != removal.contents.manifests:
            if not deleting:
                return False
            [now] = _with_log(stored.archive, [Removal(stored, now.contents)])
        if not deleting and (spool.waiting(session) or session in owed):
            return False
        if deleting:
            _drop_waiting_work(session)
        projects = {p for m in stored.sound_manifests() for p in whereabouts.recorded(m).projects}
        try:
            _record_removal(now, projects, deleting)
        except OSError as error:  # a full disk is when people prune, so make room for the record
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            _delete_objects(now, now.contents.segments)
            _record_removal(now, projects, deleting)
        _drop_caches(session)
        _delete_objects(now, now.contents.segments)
    return True


def _drop_waiting_work(session: str) -> None:
    for ticket in spool.waiting(session):
        disk.remove(ticket)
    for queue in queues.every():
        queue.remove_session(session)


def _drop_caches(session: str) -> None:
    hook_memory.forget(session)
    whereabouts.forget(session)
    for queue in queues.every():
        receipts.forget(queue.id, session)


def _record_removal(removal: Removal, projects: set[str], deleting: bool) -> None:
    session = removal.stored.name
    # If the session goes on, the client may by then have dropped the rows that show these.
    Decisions(session).mark_removed(projects, deleted=deleting)
    state = sessions.SessionState(session)
    state.newest, state.is_pruned = max(state.newest, removal.newest), True
    if deleting:
        state.stamps, state.transcript_path = {}, ""
    state.save()


def _remove_there(removal: Removal, own_queues: list[Queue], user: str, deleting: bool) -> bool:
    stored, archive = removal.stored, removal.stored.archive
    contents = stored.contents()
    if deleting and contents.manifests != removal.contents.manifests:
        [removal] = _with_log(archive, [Removal(stored, contents)])
    elif contents.manifests != removal.contents.manifests:
        return False
    if is_own(stored, user):
        if deleting:
            _keep_out(stored, own_queues)
        else:
            Decisions(stored.name).mark_pruned_from(archive.place, removal.newest)
        for queue in own_queues:
            receipts.forget(queue.id, stored.name)
    _delete_objects(removal, contents.segments if deleting else _prunable_segments(removal))
    return True


def _keep_out(stored: StoredSession, own_queues: list[Queue]) -> None:
    """Record a deletion here, and at the destination for the user's other machines."""
    Decisions(stored.name).mark_deleted_from(stored.archive.place)
    for queue in own_queues:
        queue.remove_session(stored.name)
    with suppress(AccessDenied):  # an identity that may delete need not be one that may put
        stored.archive.storage.put(stored.deletion_key, b"", {})


def _prunable_segments(removal: Removal) -> list[str]:
    """Spare the fresh segments that no manifest names: a push may be about to."""
    segments, named_keys = removal.contents.segments, set()
    if not any(map(_is_fresh, segments)):
        return segments
    for key in removal.contents.manifest_keys:
        try:
            named_keys |= {segment.key for segment in removal.stored.read_manifest(key).segments}
        except Damaged, KeyNeeded:
            continue  # its segments go at a later prune, once they are old
    return [key for key in segments if key in named_keys or not _is_fresh(key)]


def _delete_objects(removal: Removal, segments: list[str]) -> None:
    stored = removal.stored
    workers = 1 if stored.archive.is_local else 4
    list(in_order(stored.archive.storage.delete, sorted(removal.log_keys), workers))
    # Oldest first, so that what is left is always the newest.
    for key in removal.contents.manifest_keys:
        stored.delete(key)
    if stored.manifests():
        return  # another machine has just committed a snapshot, which may build on these
    list(in_order(stored.delete, segments, workers))


def _with_log(archive: Archive, removals: list[Removal]) -> list[Removal]:
    by_name = {(removal.stored.user, removal.stored.name): removal for removal in removals}
    for user in {user for user, _ in by_name}:
        for entry in archive.log_entries(user):
            if removal := by_name.get((user, entry.session)):
                removal.log_keys.update((entry.key, *entry.rewrites))
    return removals


def _was_removed_here(stored: StoredSession) -> bool:
    return stored.archive.is_local and sessions.SessionState(stored.name).is_pruned


def _is_fresh(segment_key: str) -> bool:
    return keys.is_recent(keys.segment_day(segment_key))


def _has_old_entry(removal: Removal) -> bool:
    return any(map(log.is_backdated, removal.contents.manifests))
