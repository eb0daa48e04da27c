"""Redacting a whole archive: finding the sessions that need it, and clearing up afterwards."""

import shutil
from contextlib import ExitStack

from archiver.capture import seal, spool
from archiver.errors import AccessDenied, ArchiverError, describe
from archiver.format import keys
from archiver.format.archive import LOCAL, Archive
from archiver.format.stored_session import Contents, StoredSession
from archiver.reading.index import database
from archiver.settings.policy import Policy
from archiver.state import home, hook_memory, sessions
from archiver.system import disk, progress
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer import destinations, queues, receipts
from archiver.transfer.masking.copies import Copies
from archiver.transfer.masking.fingerprints import Fingerprint
from archiver.transfer.masking.masker import Masker
from archiver.upkeep import old_versions
from archiver.upkeep.old_versions import OldVersions, Version
from archiver.upkeep.redaction import SessionRedaction


class Redaction:
    """The sessions of one archive that hold some secrets or, with none given, any at all."""

    def __init__(self, archive: Archive, secrets: set[Fingerprint], user: str | None) -> None:
        self.archive, self._secrets = archive, secrets
        self._rules = Masker(builtin=False) if secrets else _rules_of(archive)
        self.sessions: list[SessionRedaction] = []
        self.faults: list[str] = []
        """What could not be checked, and after `apply`, what could not be removed."""
        prefix = keys.sessions_prefix(keys.name_of(user)) if user else keys.ROOT
        self._prefix, self._versions = prefix, self._list_versions(prefix)
        current: dict[StoredSession, Contents] = {}
        for name in archive.chosen_users(user):
            current |= archive.sessions(name)
        deleted = {stored: Contents({}, []) for stored in self._versions or ()}
        every = list((deleted | current).items())
        with progress.bar(f"searching {archive.name}", len(every), " sessions") as advance:
            for found in in_order(self._examine, every, CPU_WORKERS):
                if found.is_needed:
                    self.sessions.append(found)
                else:
                    self._add_unchecked(found)
                advance(1)

    def apply(self) -> int:
        """Rewrite the sessions, and return how many are now clean."""
        clean = 0
        with (
            ExitStack() as held,
            progress.bar("redacting", len(self.sessions), " sessions") as advance,
        ):
            own_queues = queues.to_place(self.archive.place)
            for queue in own_queues:
                held.enter_context(queue.lock())
            if self.archive.is_local:
                held.enter_context(spool.removal_lock(removing=True, wait=True))
                seal.seal_waiting()
            for session in self.sessions:
                remaining = self._apply_to(session)
                self.faults += remaining
                self._add_unchecked(session)
                if not remaining:
                    clean += 1
                for queue in own_queues:
                    receipts.forget(queue.id, session.stored.name)
                advance(1)
        self._check_versions_again()
        return clean

    def _apply_to(self, session: SessionRedaction) -> list[str]:
        try:
            if not self.archive.is_local:
                return session.apply()
            with sessions.lock(session.stored.name):
                return session.apply()
        except AccessDenied as error:
            return [f"{session.stored.prefix} was not redacted: {describe(error)}"]

    def _list_versions(self, prefix: str) -> dict[StoredSession, list[Version]] | None:
        try:
            return old_versions.by_session(self.archive, prefix)
        except AccessDenied:
            return None

    def _check_versions_again(self) -> None:
        """By now a delete may have shown that the bucket keeps none."""
        if self._versions is None:
            try:
                self.archive.storage.old_versions(self._prefix)
            except AccessDenied as error:
                self.faults.append(f"old versions may still hold it: {describe(error)}")

    def _examine(self, session: tuple[StoredSession, Contents]) -> SessionRedaction:
        stored, contents = session
        versions = None if self._versions is None else self._versions.get(stored, [])
        old = OldVersions(stored, versions)
        return SessionRedaction(stored, contents, old, self._rules, self._secrets)

    def _add_unchecked(self, session: SessionRedaction) -> None:
        unchecked = session.unchecked + session.old_versions.unchecked
        self.faults += [f"not checked: {cause}" for cause in dict.fromkeys(unchecked)]


def _rules_of(archive: Archive) -> Masker:
    policy = Policy()
    if policy.error:
        raise ArchiverError(policy.error)
    if archive.is_local:
        return destinations.masker_for_sharing(policy)
    known = destinations.in_force(policy)
    return next((each.masker() for each in known if each.name == archive.name), Masker())


def clear_caches(secrets: set[Fingerprint], redacted: list[SessionRedaction]) -> None:
    """Remove what this machine has made of the old text: indexes, and recall notes' prompts."""
    with database.lock(LOCAL):  # a worker may be indexing the old text
        shutil.rmtree(home.path("cache"), ignore_errors=True)
    copies, names = Copies(secrets), {session.stored.name for session in redacted}
    for session in disk.names_in(home.path(*hook_memory.FOLDER)):
        memory = hook_memory.HookMemory(session)
        if session in names or any(
            copies.find("\n".join(memory.prompts).encode("utf-8", "replace"))
        ):
            memory.prompts = []
            memory.save()
