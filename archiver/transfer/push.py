"""Giving each destination what it is owed."""

import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from archiver.errors import AccessDenied, ArchiverError, Damaged, NotFound, StorageError, describe
from archiver.format import keys, log
from archiver.format.archive import Contents, StoredSession
from archiver.format.manifest import Manifest
from archiver.plugin_host import guard
from archiver.settings.environment import URL_VARIABLE
from archiver.settings.policy import Policy
from archiver.settings.schema import DestinationSettings
from archiver.state import decisions, notices, problems, store
from archiver.state.sessions import SessionState
from archiver.system import progress
from archiver.system.threads import NETWORK_WORKERS, Background, in_order
from archiver.transfer import exposure, membership, permission, queueing
from archiver.transfer.destinations import Destination
from archiver.transfer.permission import Gate, Hold, Request
from archiver.transfer.receipts import Receipt
from archiver.transfer.upload import SessionUpload

RETRY_PAUSES = (1, 2, 3, 4, 5, 5, 10, 10, 10, 10)
_RETRY_SECONDS = 60
_MANY_SESSIONS = 20
_REQUESTS = {request.value: request for request in Request}


def push_all(pushes: list["Push"], advance: progress.Advance = progress.ignore) -> None:
    """Make one attempt at each destination, side by side so that none holds back another."""

    def attempt(push: Push) -> None:
        with push.queue.lock():
            push.attempt(advance)

    for running in [Background(partial(attempt, push)) for push in pushes]:
        running.result()


class Push:
    """The work of emptying one destination's queue, and how it went."""

    def __init__(
        self, destination: Destination, policy: Policy, *, trust_environment: bool
    ) -> None:
        """The environment is trusted in the user's own shell, and by a hook for its own URL."""
        given = policy.environment_url()
        self._is_own_url = False
        if (
            destination.is_from_environment
            and given
            and given.storable_url == destination.shown_url
        ):
            self._is_own_url = True
            options = {} if trust_environment else destination.settings.options
            settings = DestinationSettings(url=given.url, options=options)
            destination = replace(destination, settings=settings)
        self.destination, self.queue = destination, destination.queue
        self.sent = 0
        self.failure: Exception | None = None
        self.held: dict[str, Hold] = {}
        """By session, why snapshots that were queued may no longer go."""
        self.exposed: set[str] = set()
        """The sessions of which the destination has text that would now be masked."""
        self.vanished: list[str] = []
        """A message for each snapshot that was queued, and is no longer in the store."""
        self._policy = policy
        self._trusted = trust_environment
        self._masker = destination.masker()
        self._storage = destination.storage()
        self._archive = destination.open(self._storage)
        self._is_marked = False
        self._asking = threading.Lock()
        self._backdated_users: set[str] = set()

    def warm_up(self) -> None:
        """Load the plugin and its client now, so that the upload need not wait for them."""
        self._storage.pinned_options()

    def keep_trying(self) -> bool:
        """Push in the background, and tell whether the settings stayed as they were meanwhile.

        However many hooks fire, at most three workers stay for one destination.
        """
        with ExitStack() as held:
            with self.queue.lock("next", wait=False) as is_next:
                if not is_next:
                    return True  # the worker that is next in line will see what this one would
                held.enter_context(self.queue.lock())
            if self._settings_changed():
                return False
            self.attempt(only_due=True)
        with self.queue.lock("retry", wait=False) as is_retrier:
            if is_retrier:
                self._retry()
        return True

    def _retry(self) -> None:
        deadline = time.monotonic() + _RETRY_SECONDS
        for pause in RETRY_PAUSES:
            if not guard.is_outage(self.failure) or time.monotonic() + pause > deadline:
                return
            time.sleep(pause)
            with self.queue.lock():
                if not self.queue.owed() or self._settings_changed():
                    return
                self.attempt(only_due=True)

    def _settings_changed(self) -> bool:
        return Policy().files != self._policy.files

    def attempt(
        self, advance: progress.Advance = progress.ignore, *, only_due: bool = False
    ) -> None:
        """Try once to upload all that is owed, and keep `failure` and the status up to date."""
        self.failure = None
        self._refused_users: set[str] = set()
        self._deleted: dict[str, set[str]] = {}
        if owed := queueing.due(self.queue) if only_due else self.queue.owed():
            terms = permission.terms_of(self.queue.id, self._policy)
            self._terms = terms._replace(added_ns=self.queue.addressee().since)
            try:
                self._connect()
                self._absent = self._absent_sessions(owed)
                jobs = ((store.state_of(session), ids) for session, ids in owed.items())
                for tally in in_order(self._push_session, jobs, NETWORK_WORKERS, _weight):
                    self.sent += tally["sent"]
                    advance(tally.total())
                while self._backdated_users:
                    self._archive.mark_backdated(self._backdated_users.pop())
            except (ArchiverError, OSError) as error:
                self.failure = error
            finally:
                self._storage.close()
        if self.failure:
            urgent = not guard.is_outage(self.failure)
            problems.report(self.queue.topic, describe(self.failure), urgent=urgent)
        elif owed or not self.queue.owed():
            problems.clear(self.queue.topic)

    def _connect(self) -> None:
        self._check_address()
        place = self.destination.place
        self._must_exist = decisions.is_set_up(place) and self._storage.is_durable
        self._storage.prepare(first_time=not self._must_exist)
        # A destination in the system's settings, or a hand-written one, was never joined.
        if membership.has_stock_login(self._policy) and not self.destination.is_from_environment:
            membership.refuse_shared_login(self._archive, self._policy)
            membership.join(self._archive, keys.name_of(self._policy.user))

    def _check_address(self) -> None:
        """Never let one project's environment choose where the others' sessions go."""
        destination = self.destination
        if destination.is_from_environment and "***" in destination.settings.url:
            raise AccessDenied(
                f"{destination.settings.url} has a password, which is never stored; "
                f"run `archiver push` with {URL_VARIABLE} set to it"
            )
        if self._is_own_url and self._trusted:
            self.queue.address_to(options=dict(self._storage.pinned_options()))
        elif not self._trusted and (names := self._storage.redirecting_options()):
            raise AccessDenied(
                f"{destination.name}: its {' and '.join(names)} would come from the environment, "
                "which any project can set; put that in its options, as `archiver destination add` "
                "does, or run `archiver push`"
            )

    def _absent_sessions(self, owed: dict[str, list[str]]) -> set[tuple[str, str]]:
        """Of many sessions, find with one listing those that need none of their own."""
        if len(owed) < _MANY_SESSIONS or self.destination.settings.write_only:
            return set()
        user = keys.name_of(self._policy.user)
        try:
            there = self._archive.session_names(user)
        except (AccessDenied, NotFound):
            return set()
        return {(user, session) for session in owed.keys() - there}

    def _push_session(self, job: tuple[SessionState, list[str]]) -> Counter[str]:
        state, snapshot_ids = job
        local, tally = store.session_of(state), Counter[str]()
        gate, receipt = Gate(local), Receipt.load(self.queue.id, local.name)
        upload, uploading_as = None, None
        for snapshot_id in snapshot_ids:
            entry = self.queue.entry(local.name, snapshot_id)
            user = entry.user or self._policy.user
            request = _REQUESTS.get(entry.request, Request.NEW)
            if user in self._refused_users:
                continue
            try:
                manifest = self._allowed(local, gate, snapshot_id, request)
                if manifest and user != uploading_as:
                    upload, uploading_as = self._start(local, user, receipt), user
                sent = False
                if manifest and upload:
                    sent = self._send(upload, manifest, user, request)
                    receipt.save(self.queue.id, local.name)
                self.queue.remove(local.name, snapshot_id)
                tally["sent" if sent else "not needed"] += 1
            except AccessDenied as error:  # another user's prefix may still be open
                self.failure = error
                self._refused_users.add(user)
            except Damaged as error:  # one damaged snapshot must not hold back the rest
                if snapshot_id in self.queue.owed_of(local.name):
                    self.failure = ArchiverError(f"{error}; run `archiver verify --repair`")
        return tally

    def _allowed(
        self, local: StoredSession, gate: Gate, snapshot_id: str, request: Request
    ) -> Manifest | None:
        """Return a queued snapshot's manifest, if it still exists and may still go."""
        try:
            manifest = local.read_manifest(keys.manifest_key(snapshot_id))
        except Damaged:
            if snapshot_id in local.manifests():
                raise
            self._tell_of_vanished(local.name, snapshot_id)
            return None
        if hold := gate.why_held(manifest, self.destination.place, self._terms, request):
            self.held[local.name] = hold
            return None
        return manifest

    def _tell_of_vanished(self, session: str, snapshot_id: str) -> None:
        if snapshot_id in self.queue.owed_of(session):  # otherwise it was just deleted
            message = (
                f"{session}@{snapshot_id} is no longer in the local store, so it cannot go to "
                f"{self.destination.name}; `archiver save` saves the session again"
            )
            self.vanished.append(message)
            notices.tell_once(f"{session}~{snapshot_id}", message)

    def _start(self, local: StoredSession, user: str, receipt: Receipt) -> SessionUpload | None:
        """Ask what the destination has of a session. Return None if its owner deleted it there."""
        remote = self._archive.session(keys.name_of(user), local.name)
        listed = self._list(remote)
        if listed and not listed.manifests and local.name in self._deleted_by(remote.user):
            decisions.Decisions(local.name).mark_deleted_from(self.destination.place)
            self.held[local.name] = Hold.DELETED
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
                except (AccessDenied, NotFound):
                    self._deleted[user] = set()
            return self._deleted[user]

    def _send(self, upload: SessionUpload, manifest: Manifest, user: str, request: Request) -> bool:
        from archiver.plugin_host import registry

        sent = upload.send(manifest, user)
        if not self._is_marked:
            decisions.mark_set_up(self.destination.place, self._storage.modules())
            self._is_marked = True
        if not sent and request is Request.NEW:  # a push was killed before it could tell plugins
            sent = upload.masker.mask_manifest(manifest)
        if sent and log.is_backdated(manifest.id):
            self._backdated_users.add(keys.name_of(user))
        if sent:
            registry.load().announce_stored(sent.snapshot, self.destination.name)
        if upload.is_exposed:
            self._tell_of_exposure(keys.name_of(manifest.session_id), upload.masker.fingerprint)
        # Sending an old snapshot again does not take the old text away.
        return bool(sent) and (request is Request.NEW or not upload.is_exposed)

    def _tell_of_exposure(self, session: str, masking: str) -> None:
        self.exposed.add(session)
        message = exposure.describe(f"session {session}", self.destination.name)
        notices.tell_once(f"{session}~{self.queue.id}~{masking}", message)


def _weight(job: tuple[SessionState, list[str]]) -> int:
    return sum(stamp.size for stamp in job[0].stamps.values())
