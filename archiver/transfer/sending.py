"""Sending the snapshots in a queue, once its destination is connected."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from archiver.errors import AccessDenied, ArchiverError, Damaged, NotFound, StorageError
from archiver.format import keys, log
from archiver.format.manifest import Manifest
from archiver.format.stored_session import Contents, StoredSession
from archiver.plugin_host.guard import GuardedStorage
from archiver.settings.policy import Policy
from archiver.state import decisions, notices, store
from archiver.state.sessions import SessionState
from archiver.system.threads import NETWORK_WORKERS, in_order
from archiver.transfer import exposure, permission
from archiver.transfer.destinations import Destination
from archiver.transfer.permission import Gate, Hold, Request
from archiver.transfer.receipts import Receipt
from archiver.transfer.upload import SessionUpload

_REQUESTS = {request.value: request for request in Request}


@dataclass
class PushOutcome:
    """What became of the snapshots that were owed."""

    sent: int = 0
    not_needed: int = 0
    failure: Exception | None = None
    held: dict[str, Hold] = field(default_factory=dict)
    """By session, why snapshots that were queued may no longer go."""
    exposed: set[str] = field(default_factory=set)
    """The sessions of which the destination has text that would now be masked."""
    vanished: list[str] = field(default_factory=list)
    """A message for each snapshot that was queued, and is no longer in the store."""
    backdated_users: set[str] = field(default_factory=set)
    """Those whose log has gained an entry for an earlier day."""

    def count(self, *, is_sent: bool) -> None:
        if is_sent:
            self.sent += 1
        else:
            self.not_needed += 1

    def add(self, other: PushOutcome) -> None:
        self.sent += other.sent
        self.not_needed += other.not_needed
        self.failure = other.failure or self.failure
        self.held |= other.held
        self.exposed |= other.exposed
        self.vanished += other.vanished
        self.backdated_users |= other.backdated_users


class Sender:
    """Sends sessions to one destination, from this process or from a helper."""

    def __init__(
        self,
        destination: Destination,
        storage: GuardedStorage,
        policy: Policy,
        absent: set[tuple[str, str]],
        must_exist: bool,
    ) -> None:
        """`absent` has the user and the name of each session that is known not to be there."""
        self.destination, self.queue, self._storage = destination, destination.queue, storage
        self._policy, self._absent, self._must_exist = policy, absent, must_exist
        terms = permission.terms_of(self.queue.id, policy)
        self._terms = terms._replace(added_ns=self.queue.addressee().since)
        self._is_marked = False
        self._refused_users: set[str] = set()
        self._deleted: dict[str, set[str]] = {}

    def send_all(self, jobs: list[tuple[str, list[str]]]) -> Iterator[PushOutcome]:
        """Each job is a session, with the ids of the snapshots that are owed."""
        self._masker, self._asking = self.destination.masker(), threading.Lock()
        self._archive = self.destination.open(self._storage)
        with_states = ((store.state_of(session), ids) for session, ids in jobs)
        return in_order(self._send_session, with_states, NETWORK_WORKERS, _weight)

    def _send_session(self, job: tuple[SessionState, list[str]]) -> PushOutcome:
        state, snapshot_ids = job
        local, outcome = store.session_of(state), PushOutcome()
        gate, receipt = Gate(local), Receipt.load(self.queue.id, local.name)
        upload, uploading_as = None, None
        for snapshot_id in snapshot_ids:
            entry = self.queue.entry(local.name, snapshot_id)
            user = entry.user or self._policy.user
            request = _REQUESTS.get(entry.request, Request.NEW)
            if user in self._refused_users:
                continue
            with self._recording_failure(outcome, user, local.name, snapshot_id):
                manifest = self._allowed(local, gate, snapshot_id, request, outcome)
                if manifest and user != uploading_as:
                    upload, uploading_as = self._start(local, user, receipt, outcome), user
                is_sent = False
                if manifest and upload:
                    is_sent = self._send(upload, manifest, user, request, outcome)
                    receipt.save(self.queue.id, local.name)
                self.queue.remove(local.name, snapshot_id)
                outcome.count(is_sent=is_sent)
        return outcome

    @contextmanager
    def _recording_failure(
        self, outcome: PushOutcome, user: str, session: str, snapshot_id: str
    ) -> Iterator[None]:
        """Catch the failures that must not hold back other snapshots."""
        try:
            yield
        except AccessDenied as error:  # another user's prefix may still be open
            outcome.failure = error
            self._refused_users.add(user)
        except Damaged as error:
            if snapshot_id in self.queue.owed_of(session):
                outcome.failure = ArchiverError(f"{error}; run `archiver verify --repair`")

    def _allowed(
        self,
        local: StoredSession,
        gate: Gate,
        snapshot_id: str,
        request: Request,
        outcome: PushOutcome,
    ) -> Manifest | None:
        """Return a queued snapshot's manifest, if it still exists and may still go."""
        try:
            manifest = local.read_manifest(keys.manifest_key(snapshot_id))
        except Damaged:
            if snapshot_id in local.manifests():
                raise
            self._tell_of_vanished(local.name, snapshot_id, outcome)
            return None
        if hold := gate.why_held(manifest, self.destination.place, self._terms, request):
            outcome.held[local.name] = hold
            return None
        return manifest

    def _tell_of_vanished(self, session: str, snapshot_id: str, outcome: PushOutcome) -> None:
        if snapshot_id in self.queue.owed_of(session):  # otherwise it was just deleted
            message = (
                f"{session}@{snapshot_id} is no longer in the local store, so it cannot go to "
                f"{self.destination.name}; `archiver save` saves the session again"
            )
            outcome.vanished.append(message)
            notices.tell_once(f"{session}~{snapshot_id}", message)

    def _start(
        self, local: StoredSession, user: str, receipt: Receipt, outcome: PushOutcome
    ) -> SessionUpload | None:
        """Ask what the destination has of a session. Return None if its owner deleted it there."""
        remote = self._archive.session(keys.name_of(user), local.name)
        listed = self._list(remote)
        if listed and not listed.manifests and local.name in self._deleted_by(remote.user):
            decisions.Decisions(local.name).mark_deleted_from(self.destination.place)
            outcome.held[local.name] = Hold.DELETED
            return None
        return SessionUpload(local, remote, self._masker, receipt, listed)

    def _list(self, remote: StoredSession) -> Contents | None:
        if self.destination.settings.write_only:
            return None
        if (remote.user, remote.name) in self._absent:
            return Contents({}, [])
        try:
            return remote.contents()
        except AccessDenied:  # an identity that may only put
            return None
        except NotFound as error:
            if self._must_exist:
                raise StorageError(
                    f"{error}; if it is gone for good, run `archiver destination add` again"
                ) from error
            return Contents({}, [])  # the first put makes it

    def _deleted_by(self, user: str) -> set[str]:
        with self._asking:
            if user not in self._deleted:
                try:
                    self._deleted[user] = self._archive.deleted_sessions(user)
                except AccessDenied, NotFound:
                    self._deleted[user] = set()
            return self._deleted[user]

    def _send(
        self,
        upload: SessionUpload,
        manifest: Manifest,
        user: str,
        request: Request,
        outcome: PushOutcome,
    ) -> bool:
        from archiver.plugin_host import registry

        sent = upload.send(manifest, user)
        if not self._is_marked:
            decisions.mark_set_up(self.destination.place, self._storage.modules())
            self._is_marked = True
        if not sent and request is Request.NEW:  # a push was killed before it could tell plugins
            sent = upload.masker.mask_manifest(manifest)
        if sent and log.is_backdated(manifest.id):
            outcome.backdated_users.add(keys.name_of(user))
        if sent:
            registry.load().announce_stored(sent.snapshot, self.destination.name)
        if upload.is_exposed:
            outcome.exposed.add(session := keys.name_of(manifest.session_id))
            self._tell_of_exposure(session, upload.masker.fingerprint)
        # Sending an old snapshot again does not take the old text away.
        return bool(sent) and (request is Request.NEW or not upload.is_exposed)

    def _tell_of_exposure(self, session: str, masking: str) -> None:
        message = exposure.describe(f"session {session}", self.destination.name)
        notices.tell_once(f"{session}~{self.queue.id}~{masking}", message)


def _weight(job: tuple[SessionState, list[str]]) -> int:
    return sum(stamp.size for stamp in job[0].stamps.values())
