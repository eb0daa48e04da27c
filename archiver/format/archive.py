"""An archive, which is Format 1 over any storage: its users, their sessions and their logs."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from archiver.errors import AccessDenied
from archiver.format import keys, log
from archiver.format.encryption import Cipher
from archiver.format.manifest import Manifest
from archiver.format.snapshot import Snapshot
from archiver.format.stored_session import Contents, StoredSession
from archiver.storage.contract import Storage
from archiver.system.threads import NETWORK_WORKERS, in_order

LOCAL = "local"


class Archive:
    """The snapshots on one storage. `place` is the same under whatever name it is opened."""

    def __init__(
        self,
        name: str,
        storage: Storage,
        cipher: Cipher | None = None,
        place: str = "",
        *,
        is_folder: bool = False,
        own_user: str = "",
    ) -> None:
        """A folder answers so soon that threads which read ahead would cost more than they save."""
        self.is_folder = is_folder or name == LOCAL
        self.name = name
        self.storage = storage
        self.cipher = cipher or Cipher()
        self.place = place
        self.own_user = own_user
        self.is_confined = False
        """True once it has shown that this identity may see only its own user's prefix."""
        self.checkpoints_read: dict[str, deque[Manifest]] = {}

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL

    def through(self, storage: Storage) -> Archive:
        """Return the same archive, reached through a wrapper of its storage."""
        return Archive(self.name, storage, self.cipher, self.place, is_folder=self.is_folder)

    def users(self) -> list[str]:
        """Return every user, or only this one where the identity may list no others."""
        try:
            return sorted(filter(keys.is_name, self.storage.folders(keys.ROOT)))
        except AccessDenied as refusal:
            if not self.own_user:
                raise
            try:
                self.machines(self.own_user)
            except AccessDenied:
                raise refusal from None
        self.is_confined = True
        return [self.own_user]

    def chosen_users(self, user: str | None) -> list[str]:
        """Return the one user that was asked for, as keys name them, or else every user."""
        return [keys.name_of(user)] if user else self.users()

    def map[Item, Result](
        self, request: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Make a request for each item: side by side, unless that costs more than it saves."""
        return map(request, items) if self.is_local else in_order(request, items, NETWORK_WORKERS)

    def machines(self, user: str) -> set[str]:
        """Return the ids of the machines that have joined under a user's name."""
        prefix = keys.machines_prefix(user)
        return {key.removeprefix(prefix) for key in self.storage.list(prefix)}

    def session_names(self, user: str, prefix: str = "") -> list[str]:
        return sorted(
            filter(keys.is_name, self.storage.folders(keys.sessions_prefix(user) + prefix))
        )

    def session(self, user: str, name: str) -> StoredSession:
        return StoredSession(self, user, name)

    def sessions(self, user: str) -> dict[StoredSession, Contents]:
        """Return all of a user's sessions, from one listing."""
        prefix = keys.sessions_prefix(user)
        by_name: dict[str, list[str]] = {}
        for key in self.storage.list(prefix):
            name, _, rest = key.removeprefix(prefix).partition("/")
            if keys.is_name(name):
                by_name.setdefault(name, []).append(rest)
        return {self.session(user, name): Contents.of(by_name[name]) for name in sorted(by_name)}

    def log_days(self, user: str) -> list[str]:
        days = self.storage.folders(keys.log_prefix(user))
        return [day for day in days if len(day) == 8 and day.isdigit()]

    def log_entries(self, user: str, since: str = "") -> list[log.LogEntry]:
        """Return a user's entries: all, or those whose ids sort after a day or a time."""
        return log.entries(self.log_keys(user, since))

    def log_keys(self, user: str, since: str = "") -> Iterable[str]:
        if since:
            return self.storage.list_after(keys.log_prefix(user), log.start_of(user, since))
        return self.storage.list(keys.log_prefix(user))

    def mark_backdated(self, user: str) -> None:
        """Tell readers who follow only the log's end that an earlier day has changed."""
        with suppress(AccessDenied):  # they list it all once a day anyway
            self.storage.put(log.backdated_key(user, time.time_ns()), b"", {})

    def deleted_sessions(self, user: str) -> set[str]:
        """Return the sessions that a user has deleted here, and that must stay out."""
        prefix = keys.deletions_prefix(user)
        return {key.removeprefix(prefix) for key in self.storage.list(prefix)}

    def put_log_entry(self, snapshot: Snapshot, *, encrypted: bool = False) -> None:
        self.storage.put(log.key_of(snapshot, with_project=not encrypted), b"", {})
