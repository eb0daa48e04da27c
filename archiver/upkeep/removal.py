"""Removing whole sessions: log entries, then manifests, then segments.

In that order a crash leaves no manifest without its segments, and a second run finishes the job.
"""

import errno
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from archiver.capture import seal, spool
from archiver.errors import ArchiverError, Damaged, NotFound
from archiver.format import keys
from archiver.format.archive import Archive, Contents, StoredSession
from archiver.format.encryption import KeyNeeded
from archiver.reading.refs import Ref
from archiver.reading.search import finding
from archiver.settings import config
from archiver.settings.policy import Policy
from archiver.state import notes, sessions
from archiver.system import posix, progress
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer import queues
from archiver.transfer.queues import Queue
from archiver.transfer.upload import Receipt


@dataclass
class Removal:
    folder: StoredSession
    contents: Contents
    log_keys: list[str] = field(default_factory=list)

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
    folders = ref.folders_in(archive)
    folders = [folder for folder in folders if ref.is_exactly(folder.name)] or folders
    if not folders:
        raise NotFound(
            f"no session matches {text!r} in {archive.name}; `archiver list` shows what there is"
        )
    if len(folders) > 1:
        raise ref.ambiguous(f"{folder.user}/{folder.name}" for folder in folders)
    return _with_log(archive, [Removal(folders[0], folders[0].contents())])


def older_than(archive: Archive, cutoff_ns: int, user: str | None) -> tuple[list[Removal], int]:
    """Return the sessions with no snapshot since a time, and how many more are still owed."""
    cutoff = keys.snapshot_id(max(cutoff_ns, 0), "")
    old = []
    for name in [keys.name_of(user)] if user else archive.users():
        for folder, contents in archive.sessions(name).items():
            doomed = Removal(folder, contents)
            # Fresh segments with no manifest are a save or a push that is under way.
            under_way = not contents.manifests and any(map(_is_fresh, contents.segments))
            if doomed.newest < cutoff and not (under_way and not _was_removed_here(folder)):
                old.append(doomed)
    owed = _owed_sessions() if archive.is_local else set()
    free = [doomed for doomed in old if doomed.folder.name not in owed]
    return _with_log(archive, free), len(old) - len(free)


def has_safe_copy(doomed: Removal) -> bool:
    """Tell whether this machine has sent a local session's newest snapshot anywhere lasting."""
    receipts = (Receipt.load(box, doomed.folder.name) for box in queues.every())
    return any(receipt.durable and doomed.newest in receipt.snapshots for receipt in receipts)


def remove(archive: Archive, sessions: list[Removal], *, deleting: bool) -> int:
    """Prune or delete sessions. Return how many went: one that came back to life is not pruned."""
    with ExitStack() as held, progress.bar("removing", len(sessions), " sessions") as advance:
        work: Callable[[Removal], bool]
        if archive.is_local:
            held.enter_context(spool.removal_lock(removing=True))
            seal.seal_waiting()
            work = partial(_remove_here, owed=_owed_sessions(), deleting=deleting)
        else:
            boxes = _boxes_of(archive)
            for box in boxes:
                held.enter_context(box.lock())
            work = partial(_remove_there, boxes=boxes, deleting=deleting)
        gone = set()
        outcomes = in_order(work, sessions, NETWORK_WORKERS)
        for doomed, removed in zip(sessions, outcomes, strict=True):
            if removed:
                gone.add((doomed.folder.user, doomed.folder.name))
            advance(1)
    finding.forget(archive, gone)
    return len(gone)


def _remove_here(doomed: Removal, owed: set[str], deleting: bool) -> bool:
    folder, session = doomed.folder, doomed.folder.name
    tickets = spool.waiting(session)
    with sessions.lock(session):
        now = Removal(folder, folder.contents(), doomed.log_keys)
        if now.contents.manifests != doomed.contents.manifests:
            if not deleting:
                return False
            [now] = _with_log(folder.archive, [Removal(folder, now.contents)])
        if not deleting and (tickets or session in owed):
            return False
        head = sessions.Head(session)
        head.newest = max(head.newest, now.newest)
        if deleting:
            head.away, head.stamps, head.transcript_path = "deleted", {}, None
            for ticket in tickets:
                posix.remove(ticket)
            for box in queues.every():
                _write_off(box, session)
        else:
            head.away = head.away or "pruned"
        try:
            head.save()
        except OSError as error:  # a full disk is when people prune, so make room for the record
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            _delete_objects(now, now.contents.segments)
            head.save()
        notes.forget(session)
        _delete_objects(now, now.contents.segments)
    return True


def _remove_there(doomed: Removal, boxes: list[Queue], deleting: bool) -> bool:
    folder = doomed.folder
    contents = folder.contents()
    if deleting and contents.manifests != doomed.contents.manifests:
        [doomed] = _with_log(folder.archive, [Removal(folder, contents)])
    elif contents.manifests != doomed.contents.manifests:
        return False
    for box in boxes:
        receipt = Receipt.load(box, folder.name)
        if receipt.user == folder.user:
            Receipt(removed_through=max(doomed.newest, receipt.removed_through)).save(
                box, folder.name
            )
            if deleting:
                _write_off(box, folder.name)
    _delete_objects(doomed, contents.segments if deleting else _prunable_segments(doomed))
    return True


def _prunable_segments(doomed: Removal) -> list[str]:
    """Spare the fresh segments that no manifest names: a push may be about to."""
    segments, named_keys = doomed.contents.segments, set()
    for key in doomed.contents.manifests.values() if any(map(_is_fresh, segments)) else ():
        try:
            named_keys |= {segment.key for segment in doomed.folder.read_manifest(key).segments}
        except (Damaged, KeyNeeded):
            continue  # its segments go at a later prune, once they are old
    return [key for key in segments if key in named_keys or not _is_fresh(key)]


def _delete_objects(doomed: Removal, segments: list[str]) -> None:
    folder = doomed.folder
    workers = 1 if folder.archive.is_local else 4
    list(in_order(folder.archive.storage.delete, doomed.log_keys, workers))
    # Oldest first, so that what is left is always the newest.
    for key in doomed.contents.manifests.values():
        folder.delete(key)
    late = folder.manifests()
    if late.keys() - doomed.contents.manifests.keys():
        return  # another machine has just committed a snapshot, which may build on these
    for key in late.values():  # the same snapshots, encrypted to other recipients
        folder.delete(key)
    list(in_order(folder.delete, segments, workers))


def _with_log(archive: Archive, sessions: list[Removal]) -> list[Removal]:
    by_name = {(doomed.folder.user, doomed.folder.name): doomed for doomed in sessions}
    for user in {user for user, _ in by_name}:
        for entry in archive.log_entries(user):
            if doomed := by_name.get((user, entry.session)):
                doomed.log_keys.append(entry.key)
    return sessions


def _write_off(box: Queue, session: str) -> None:
    for snapshot_id in box.owed().get(session, ()):
        box.settle(session, snapshot_id)


def _owed_sessions() -> set[str]:
    return {session for box in queues.every() for session in box.owed()}


def _boxes_of(archive: Archive) -> list[Queue]:
    policy = Policy()
    named = {} if policy.error else config.destinations(policy)
    return [Queue(named[name].id(name)) for name in named if name == archive.name]


def _was_removed_here(folder: StoredSession) -> bool:
    return folder.archive.is_local and sessions.Head(folder.name).away in ("pruned", "deleted")


def _is_fresh(segment_key: str) -> bool:
    return keys.is_recent(keys.segment_day(segment_key))
