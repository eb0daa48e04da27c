"""Giving each destination what it is owed."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from archiver.errors import AccessDenied, ArchiverError, NotFound, describe
from archiver.format import keys
from archiver.plugin_host import guard
from archiver.settings.environment import URL_VARIABLE
from archiver.settings.policy import Policy
from archiver.settings.schema import DestinationSettings
from archiver.state import decisions, problems
from archiver.system import processes, progress, retrying
from archiver.system.threads import Background
from archiver.transfer import membership, queueing
from archiver.transfer.destinations import Destination
from archiver.transfer.sending import PushOutcome, Sender

RETRY_PAUSES = (1, 2, 3, 4, 5, 5, 10, 10, 10, 10)
_RETRY_SECONDS = 60
_MANY_SESSIONS = 20
_SECONDS_PER_SNAPSHOT = 0.0015
"""Less than one takes, since each helper process must first load the storage's library."""


def push_all(pushes: list[Push], advance: progress.Advance = progress.ignore) -> None:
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
        self.outcome = PushOutcome()
        self._policy = policy
        self._trusted = trust_environment
        self._storage = destination.storage()
        self._archive = destination.open(self._storage)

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
        for number in retrying.attempts(RETRY_PAUSES, _RETRY_SECONDS):
            if number > 0:  # the caller made the first
                with self.queue.lock():
                    if not self.queue.owed() or self._settings_changed():
                        return
                    self.attempt(only_due=True)
            if not guard.is_outage(self.outcome.failure):
                return

    def _settings_changed(self) -> bool:
        return Policy().files != self._policy.files

    def attempt(
        self, advance: progress.Advance = progress.ignore, *, only_due: bool = False
    ) -> None:
        """Try once to upload all that is owed, and keep `outcome` and the status up to date."""
        outcome = self.outcome
        outcome.failure = None
        if owed := queueing.due(self.queue) if only_due else self.queue.owed():
            try:
                self._send(owed, advance)
            except (ArchiverError, OSError) as error:
                outcome.failure = error
            finally:
                self._storage.close()
        if outcome.failure:
            urgent = not guard.is_outage(outcome.failure)
            problems.report(self.queue.topic, describe(outcome.failure), urgent=urgent)
        elif owed or not self.queue.owed():
            problems.clear(self.queue.topic)

    def _send(self, owed: dict[str, list[str]], advance: progress.Advance) -> None:
        must_exist = self._connect()
        sender = Sender(
            self.destination, self._storage, self._policy, self._absent_sessions(owed), must_exist
        )
        seconds = _SECONDS_PER_SNAPSHOT if self._storage.allows_processes else 0
        jobs = list(owed.items())
        for each in processes.spread(sender.send_all, jobs, lambda job: seconds * len(job[1])):
            self.outcome.add(each)
            advance(each.sent + each.not_needed)
        while self.outcome.backdated_users:
            self._archive.mark_backdated(self.outcome.backdated_users.pop())

    def _connect(self) -> bool:
        """Tell whether the destination has been written to before, and so must be there."""
        self._check_address()
        place = self.destination.place
        must_exist = decisions.is_set_up(place) and self._storage.is_durable
        self._storage.prepare(first_time=not must_exist)
        # A destination in the system's settings, or a hand-written one, was never joined.
        if membership.has_stock_login(self._policy) and not self.destination.is_from_environment:
            membership.refuse_shared_login(self._archive, self._policy)
            membership.join(self._archive, keys.name_of(self._policy.user))
        return must_exist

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
        except AccessDenied, NotFound:
            return set()
        return {(user, session) for session in owed.keys() - there}
