"""Giving each destination what it is owed."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from archiver.capture import spool
from archiver.errors import AccessDenied, ArchiverError, NotFound, StorageError, describe
from archiver.format import keys
from archiver.format.archive import Archive, Contents, StoredSession
from archiver.format.encryption import Cipher
from archiver.format.manifest import Manifest
from archiver.plugin_host import guard
from archiver.settings import config
from archiver.settings.policy import URL_VARIABLE, Policy, environment_user
from archiver.settings.schema import DestinationSettings
from archiver.state import problems, sessions, store
from archiver.system import progress
from archiver.system.text import without_credentials
from archiver.system.threads import NETWORK_WORKERS, Background, in_order
from archiver.transfer import queues, upload
from archiver.transfer.queues import Queue
from archiver.transfer.upload import Receipt, SessionUpload

RETRY_PAUSES = (1, 2, 3, 4, 5, 5, 10, 10, 10, 10)
_RETRY_SECONDS = 60
_MANY_SESSIONS = 20


@dataclass
class Target:
    """A destination, and what it is owed."""

    name: str
    destination: DestinationSettings
    box: Queue
    from_environment: bool = False


def targets(policy: Policy) -> list[Target]:
    """Return the destinations in the settings, and those of ARCHIVER_URL that are still owed."""
    named = config.destinations(policy).items()
    found = [Target(name, place, Queue(place.id(name))) for name, place in named]
    for box in queues.every():
        if (address := box.address()) and box.owed():
            found.append(
                Target(URL_VARIABLE, DestinationSettings(**address), box, from_environment=True)
            )
    return found


def history_targets(policy: Policy) -> list[Target]:
    """Return where `push --all` goes. ARCHIVER_URL, which a project may set, comes last."""
    named = [target for target in targets(policy) if not target.from_environment]
    url, extra_id = policy.extra_url(), policy.extra_id()
    if named or not (url and extra_id):
        return named
    box = Queue(extra_id)
    box.save_address(without_credentials(url), {})
    return [Target(URL_VARIABLE, DestinationSettings(url=url), box, from_environment=True)]


def owe_everything(target: Target, policy: Policy) -> None:
    """Queue the whole history of the destination's projects."""
    archive = store.open_store()
    for user in archive.users():
        for folder, contents in archive.sessions(user).items():
            if _is_allowed(target, policy, store.head_of(folder.name).project):
                removed_through = Receipt.load(target.box, folder.name).removed_through
                for snapshot_id in contents.manifests:
                    if snapshot_id > removed_through:
                        target.box.owe(folder.name, snapshot_id, environment_user(), durable=False)


def _is_allowed(target: Target, policy: Policy, project: str | None) -> bool:
    if target.from_environment:
        return not policy.excludes(project)
    return target.box.id in policy.owed_to(project)


def push_all(pushes: list["Push"], advance: progress.Advance = progress.ignore) -> None:
    """Make one attempt at each destination, side by side so that none holds back another."""

    def attempt(push: Push) -> None:
        with push.target.box.lock():
            push.attempt(advance)

    for running in [Background(partial(attempt, push)) for push in pushes]:
        running.result()


class Push:
    def __init__(self, target: Target, policy: Policy, *, trust_environment: bool) -> None:
        """The environment is trusted in the user's own shell, and by a hook for its own URL."""
        self.target = target
        self.sent = 0
        self.failure: Exception | None = None
        self._policy = policy
        self._masker = target.destination.masker()
        self._absent: set[tuple[str, str]] = set()
        self._trusted = trust_environment
        self._failed_users: set[str] = set()
        url = policy.extra_url()
        self._is_own_url = (
            target.from_environment and without_credentials(url or "") == target.destination.url
        )
        destination = target.destination
        if self._is_own_url and url:
            options = {} if trust_environment else destination.options
            destination = DestinationSettings(url=url, options=options)
        self._url = destination.url
        self._storage = guard.GuardedStorage(target.name, destination)
        self._archive = Archive(target.name, self._storage, Cipher(destination.recipients))

    def warm_up(self) -> None:
        """Load the plugin and its client now, so that the upload need not wait for them."""
        self._storage.pinned_options()

    def keep_trying(self) -> None:
        """Push in the background. However many hooks fire, at most three workers stay for it."""
        box = self.target.box
        with ExitStack() as held:
            with box.lock("next", wait=False) as is_next:
                if not is_next:
                    return  # the worker that is next in line will see what this one would
                held.enter_context(box.lock())
            if Policy().config != self._policy.config:
                spool.start_worker()  # the settings changed during the wait
                return
            self.attempt()
        with box.lock("retry", wait=False) as is_retrier:
            deadline = time.monotonic() + _RETRY_SECONDS
            for pause in RETRY_PAUSES if is_retrier else ():
                if not guard.is_outage(self.failure) or time.monotonic() + pause > deadline:
                    return
                time.sleep(pause)
                if not box.owed() or Policy().config != self._policy.config:
                    return
                with box.lock():
                    self.attempt()

    def attempt(self, advance: progress.Advance = progress.ignore) -> None:
        """Try once to upload all that is owed, and keep `failure` and the status up to date."""
        box = self.target.box
        self.failure, self._failed_users = None, set()
        if owed := box.owed():
            try:
                self._check_address()
                self._absent = self._absent_sessions(owed)
                jobs = ((store.head_of(session), ids) for session, ids in owed.items())
                for done in in_order(self._push_session, jobs, NETWORK_WORKERS, _weight):
                    self.sent += done
                    advance(done)
            except (ArchiverError, OSError) as error:
                self.failure = error
            finally:
                self._storage.close()
        if self.failure:
            problems.report(
                box.topic, describe(self.failure), urgent=not guard.is_outage(self.failure)
            )
        else:
            problems.clear(box.topic)

    def _check_address(self) -> None:
        """Never let one project's environment choose where the others' sessions go."""
        target = self.target
        if target.from_environment and "***" in self._url:
            raise AccessDenied(
                f"{self._url} has a password, which is never stored; "
                f"run `archiver push` with {URL_VARIABLE} set to it"
            )
        loose = dict(self._storage.pinned_options())
        if self._is_own_url and self._trusted:
            target.box.save_address(target.destination.url, loose)
        elif not self._trusted and (names := [name for name in loose if loose[name]]):
            raise AccessDenied(
                f"{target.name}: its {' and '.join(names)} would come from the environment, which "
                "any project can set; put that in its options, as `archiver destination add` does, "
                "or run `archiver push`"
            )

    def _absent_sessions(self, owed: dict[str, list[str]]) -> set[tuple[str, str]]:
        """Of many sessions, find with one listing those that need none of their own."""
        if len(owed) < _MANY_SESSIONS or self.target.destination.write_only:
            return set()
        user = keys.name_of(self._policy.user)
        try:
            there = self._archive.session_names(user)
        except (AccessDenied, NotFound):
            return set()
        return {(user, session) for session in owed.keys() - there}

    def _push_session(self, job: tuple[sessions.Head, list[str]]) -> int:
        head, snapshot_ids = job
        box, session = self.target.box, head.session
        local, receipt = store.folder_of(head), Receipt.load(box, session)
        uploads: dict[str, SessionUpload] = {}
        sent = 0
        for snapshot_id in snapshot_ids:
            user = box.user_for(session, snapshot_id) or self._policy.user
            if user in self._failed_users:
                continue
            try:
                if _is_allowed(self.target, self._policy, head.project):
                    if user not in uploads:
                        uploads = {user: self._start(local, user, receipt)}
                    if not uploads[user].has(snapshot_id):
                        manifest = local.read_manifest(keys.manifest_key(snapshot_id))
                        self._announce(uploads[user].send(manifest, user))
                        receipt.durable = self._storage.open()[1].durable
                        receipt.save(box, session)
                        sent += 1
                box.settle(session, snapshot_id)
            except AccessDenied as error:  # another user's prefix may still be open
                self.failure = error
                self._failed_users.add(user)
            except StorageError:
                raise
            except ArchiverError as error:  # one damaged snapshot must not hold back the rest
                if snapshot_id in box.owed().get(session, ()):
                    self.failure = ArchiverError(f"{error}; run `archiver verify --repair`")
        return sent

    def _start(self, local: StoredSession, user: str, receipt: Receipt) -> SessionUpload:
        remote = self._archive.session(keys.name_of(user), local.name)
        listed: Contents | None = None
        if (remote.user, remote.name) in self._absent:
            listed = Contents({}, [])
        elif not self.target.destination.write_only:
            listed = upload.list_session(remote)
        return SessionUpload(local, remote, self._masker, receipt, listed)

    def _announce(self, manifest: Manifest) -> None:
        from archiver.plugin_host import registry

        registry.load().announce(manifest.snapshot, self.target.name)


def _weight(job: tuple[sessions.Head, list[str]]) -> int:
    return sum(stamp[0] for stamp in job[0].stamps.values())
