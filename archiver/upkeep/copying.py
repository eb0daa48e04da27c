"""Copying sessions between any two archives, by the routine that pushes them.

Nothing is remembered between runs: what the target lists is what has been copied.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from archiver.errors import AccessDenied, ArchiverError, Damaged, NotFound, describe
from archiver.format import checkpoints, keys
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest
from archiver.format.stored_session import Contents, StoredSession
from archiver.reading.listing import Filters
from archiver.settings.policy import Policy
from archiver.state import sessions, store
from archiver.state.decisions import Decisions
from archiver.storage.read_back import ReadBack
from archiver.system import processes, progress
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer import permission
from archiver.transfer.destinations import Destination
from archiver.transfer.masking.masker import Masker
from archiver.transfer.permission import Gate, Hold, Request
from archiver.transfer.receipts import Receipt
from archiver.transfer.upload import SessionUpload

_SECONDS_PER_SNAPSHOT = 0.003
_USUAL_SEGMENT_SIZE = 2 << 20


@dataclass
class CopyOutcome:
    """What a copy did, in sessions."""

    copied: int = 0
    already_there: int = 0
    held: Counter[Hold] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    is_verified: bool = True

    def add(self, other: CopyOutcome) -> None:
        self.copied += other.copied
        self.already_there += other.already_there
        self.held += other.held
        self.faults += other.faults
        self.is_verified &= other.is_verified


class _CopyJob(NamedTuple):
    """One session, with what each side lists of it. `there` is None if the target will not say."""

    user: str
    name: str
    contents: Contents
    there: Contents | None
    is_deleted_there: bool


class _TargetListing(NamedTuple):
    """What the target has under one user."""

    sessions: dict[str, Contents]
    logged: set[tuple[str, str]]
    deleted: set[str]


class Copy:
    """One run from one archive to a destination, or with none to the local store."""

    def __init__(self, source: Archive, destination: Destination | None, filters: Filters) -> None:
        self._source, self._destination, self._filters = source, destination, filters
        self.target = destination.open() if destination else store.open_store()
        self._policy, self._is_by_name = Policy(), False
        self._listings: dict[str, _TargetListing | None] = {}

    def __getstate__(self) -> dict[str, object]:
        """A helper process gets its listings with its jobs."""
        return vars(self) | {"_listings": {}}

    def run(self, only: StoredSession | None) -> CopyOutcome:
        """Copy every session that matches, or one by name, even where it was deleted."""
        outcome, jobs = CopyOutcome(), []
        self._is_by_name = only is not None
        self.target.storage.prepare(first_time=True)
        with ExitStack() as held:
            if self._destination:
                held.enter_context(self._destination.queue.lock())
            for stored, contents in self._sessions(only):
                if job := self._job(stored, contents):
                    jobs.append(job)
                else:
                    outcome.already_there += 1
            with progress.bar("copying", len(jobs), " sessions") as advance:
                for each in processes.spread(self._copy_all, jobs, self._seconds_for):
                    outcome.add(each)
                    advance(1)
        if self._destination:
            self._finish(outcome)
        return outcome

    def _seconds_for(self, job: _CopyJob) -> float:
        objects = max(len(job.contents.manifests), len(job.contents.segments))
        return _SECONDS_PER_SNAPSHOT * objects if self.target.storage.allows_processes else 0

    def _users(self) -> list[str]:
        return self._source.chosen_users(self._filters.user)

    def _sessions(self, only: StoredSession | None) -> Iterator[tuple[StoredSession, Contents]]:
        if only:
            yield only, only.contents()
            return
        for user in self._users():
            yield from (each for each in self._source.sessions(user).items() if each[1].manifests)

    def _job(self, stored: StoredSession, contents: Contents) -> _CopyJob | None:
        """Return None if the target has the session already."""
        if not (listing := self._listing(self._user_there(stored, contents))):
            return _CopyJob(stored.user, stored.name, contents, None, False)
        there = listing.sessions.get(stored.name, Contents({}, []))
        holders = (
            self._holder_there(each, there) for each in checkpoints.unheld(contents.manifests)
        )
        if (
            all((stored.name, holder) in listing.logged for holder in holders)
            and not self._is_by_name
        ):
            return None
        is_deleted = stored.name in listing.deleted and not there.manifests
        return _CopyJob(stored.user, stored.name, contents, there, is_deleted)

    def _holder_there(self, snapshot_id: str, there: Contents) -> str | None:
        """Return the id of this snapshot, or of one that holds it, under the target's keys."""
        ending = ".json" + self.target.cipher.suffix
        ids = [i for i, own in there.manifests.items() if any(key.endswith(ending) for key in own)]
        return snapshot_id if snapshot_id in ids else checkpoints.holder_of(snapshot_id, ids)

    def _listing(self, user: str) -> _TargetListing | None:
        if user not in self._listings:
            target = self.target
            try:
                self._listings[user] = _TargetListing(
                    {stored.name: contents for stored, contents in target.sessions(user).items()},
                    {(entry.session, entry.id) for entry in target.log_entries(user)},
                    target.deleted_sessions(user),
                )
            except AccessDenied:
                self._listings[user] = None
            except NotFound:  # the first put makes it
                self._listings[user] = _TargetListing({}, set(), set())
        return self._listings[user]

    def _user_there(self, stored: StoredSession, contents: Contents) -> str:
        """Users are kept. But this machine's own sessions have the name that it gives them."""
        if self._source.is_local:
            with suppress(Damaged):
                newest = stored.read_any(contents.manifests[max(contents.manifests)])
                if not permission.is_someone_elses(newest, self._policy.user):
                    return keys.name_of(self._policy.user)
        elif self.target.is_local and stored.user == keys.name_of(self._policy.user):
            return keys.name_of(sessions.SessionState(stored.name).user or stored.user)
        return stored.user

    @cached_property
    def _rules(self) -> Masker:
        return self._destination.masker() if self._destination else Masker(builtin=False)

    def _copy_all(self, jobs: list[_CopyJob]) -> Iterator[CopyOutcome]:
        return in_order(self._copy, jobs, NETWORK_WORKERS, _weight)

    def _copy(self, job: _CopyJob) -> CopyOutcome:
        stored, outcome = self._source.session(job.user, job.name), CopyOutcome()
        try:
            manifests = self._readable(stored, job.contents, outcome)
            if not any(self._filters.match(manifest.snapshot) for manifest in manifests):
                return outcome
            with sessions.lock(job.name) if self.target.is_local else ExitStack():
                self._send(stored, job, self._allowed(stored, job, manifests, outcome), outcome)
        except (Damaged, KeyNeeded) as error:
            outcome.faults.append(f"{job.user}/{job.name} was not copied: {describe(error)}")
        return outcome

    def _readable(
        self, stored: StoredSession, found: Contents, outcome: CopyOutcome
    ) -> list[Manifest]:
        """One damaged snapshot must not hold back the others."""
        manifests = []
        for snapshot_id in checkpoints.unheld(found.manifests):
            try:
                manifests.append(stored.read_any(found.manifests[snapshot_id]))
            except Damaged as error:
                if holder := stored.holder_of(snapshot_id):  # the session has gone on meanwhile
                    manifests.append(holder)
                else:
                    outcome.faults.append(describe(error))
        return manifests

    def _allowed(
        self, stored: StoredSession, job: _CopyJob, manifests: list[Manifest], outcome: CopyOutcome
    ) -> list[Manifest]:
        holds: list[Hold | None] = [None] * len(manifests)
        if self._is_by_name:
            self._undo_deletion(stored, manifests[-1])
        elif job.is_deleted_there or (self.target.is_local and Decisions(job.name).is_deleted):
            outcome.held[Hold.DELETED] += 1
            return []
        if self._source.is_local and self._destination:
            gate, terms = Gate(stored), permission.terms_of(self._destination.id, self._policy)
            holds = [gate.why_held(m, self.target.place, terms, Request.COPY) for m in manifests]
        if holds[-1]:
            outcome.held[holds[-1]] += 1
        return [manifest for manifest, hold in zip(manifests, holds, strict=True) if not hold]

    def _undo_deletion(self, stored: StoredSession, newest: Manifest) -> None:
        if not self._destination:
            Decisions(stored.name).mark_copied_back()
            return
        if self._source.is_local:
            terms = permission.terms_of(self._destination.id, self._policy)
            evidence = Gate(stored).evidence(newest, self.target.place, terms)
            permission.refuse_if_private(stored.name, evidence, terms, self.target.name)
        Decisions(stored.name).allow_again(self.target.place)

    def _send(
        self, stored: StoredSession, job: _CopyJob, manifests: list[Manifest], outcome: CopyOutcome
    ) -> None:
        if not manifests:
            return
        self._refuse_to_decrypt(job)
        user, storage = self._user_there(stored, job.contents), ReadBack(self.target.storage)
        target = self.target.through(storage).session(user, job.name)
        own_names = (manifests[-1].user, self._policy.user, sessions.SessionState(job.name).user)
        full_name = next((name for name in own_names if keys.name_of(name) == user), user)
        receipts_of = self._pushed_to()
        receipt = Receipt.load(receipts_of, job.name) if receipts_of else Receipt()
        upload = SessionUpload(stored, target, self._rules, receipt, job.there, manifests)
        sent = [upload.send(each, full_name) for each in manifests if not self._is_held(each, job)]
        if receipts_of:
            receipt.save(receipts_of, job.name)
        if self._is_by_name and self._destination:
            with suppress(AccessDenied):  # with manifests there again, the mark counts for nothing
                self.target.storage.delete(target.deletion_key)
        self._announce(sent)
        outcome.is_verified = storage.could_verify
        if any(sent):
            outcome.copied += 1
        else:
            outcome.already_there += 1

    def _refuse_to_decrypt(self, job: _CopyJob) -> None:
        is_private = self.target.is_local or self.target.cipher.suffix
        if not is_private and _is_encrypted(job.contents):
            raise ArchiverError(
                f"{job.user}/{job.name} is encrypted, and would not be in {self.target.name}; "
                "give --recipient"
            )

    def _is_held(self, checkpoint: Manifest, job: _CopyJob) -> bool:
        """Tell whether the target has a later snapshot with all of this one's bytes."""
        holder = self._holder_there(checkpoint.id, job.there) if job.there else None
        return holder not in (None, checkpoint.id)

    def _pushed_to(self) -> str | None:
        """Return the destination's id, if a push would send it just what this copy does."""
        if not (self._source.is_local and self._destination):
            return None
        own_id = self._destination.settings.id(self._destination.name)
        return own_id if own_id in self._policy.destinations else None

    def _announce(self, sent: list[Manifest | None]) -> None:
        if self._destination:
            from archiver.plugin_host import registry

            for manifest in filter(None, sent):
                registry.load().announce_stored(manifest.snapshot, self._destination.name)

    def _finish(self, outcome: CopyOutcome) -> None:
        """A bucket that moves takes with it who has joined, and what they have deleted."""
        source, target = self._source, self.target
        if outcome.copied:
            for user in self._listings:
                target.mark_backdated(user)
        is_whole = not self._is_by_name and not self._filters.are_narrower_than_a_user
        if is_whole and not source.is_local and source.place != target.place:
            for user in self._users():
                for prefix in (keys.machines_prefix(user), keys.deletions_prefix(user)):
                    for key in source.storage.list(prefix):
                        target.storage.put(key, b"", {})


def _is_encrypted(contents: Contents) -> bool:
    return any(all(key.endswith(".age") for key in own) for own in contents.manifests.values())


def _weight(job: _CopyJob) -> int:
    return len(job.contents.segments) * _USUAL_SEGMENT_SIZE
