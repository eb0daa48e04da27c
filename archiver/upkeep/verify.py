"""Checking that every snapshot is whole and listed, and mending what can be mended."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

from archiver.capture import spool
from archiver.errors import Damaged
from archiver.format import log
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest, NewerFormat, Segment
from archiver.format.stored_session import Contents, StoredSession
from archiver.system import progress
from archiver.system.threads import BYTES_IN_FLIGHT, CPU_WORKERS, in_order
from archiver.transfer import queues
from archiver.upkeep.repair import Repairer

_NO_COPY = "; no sound copy was found"


@dataclass
class Verdict:
    """How much of an archive was read, what is wrong with it, and what was mended."""

    snapshots: int = 0
    segments: int = 0
    faults: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)
    """Segments that no manifest names. A push may be under way, or a manifest may be lost."""


class Verification:
    """One pass over one archive."""

    def __init__(self, archive: Archive, others: list[Archive], *, repair: bool) -> None:
        """`others` are where a sound copy of something damaged may be found."""
        self._archive = archive
        self._repairer = Repairer(archive, others) if repair else None
        self._verdict = Verdict()

    def run(self, user: str | None = None) -> Verdict:
        archive = self._archive
        # No checkpoint may be removed meanwhile, or it would look lost.
        lock = spool.removal_lock(removing=False, wait=True) if archive.is_local else nullcontext()
        with lock, progress.bar(f"verifying {archive.name}", None) as self._advance:
            for name in archive.chosen_users(user):
                self._check_user(name)
        return self._verdict

    def _check_user(self, user: str) -> None:
        archive = self._archive
        # A push writes the log last, so what is in it by now has a manifest.
        entries = {(entry.session, entry.id): entry for entry in archive.log_entries(user)}
        sizes = {session: entry.snapshot.size for (session, _), entry in entries.items()}
        counts = in_order(
            partial(self._check_session, entries=entries),
            archive.sessions(user).items(),
            CPU_WORKERS,
            lambda session: 2 * sizes.get(session[0].name, BYTES_IN_FLIGHT),
        )
        for snapshots, segments in counts:
            self._verdict.snapshots += snapshots
            self._verdict.segments += segments
        for entry in entries.values():
            self._check_stray_entry(entry)

    def _check_stray_entry(self, entry: log.LogEntry) -> None:
        archive, repairer = self._archive, self._repairer
        if not self._report(f"log entry {entry.key} in {archive.name} has no manifest"):
            return
        # At a destination, a manifest that is gone has expired, and is not sent again.
        stored = archive.session(entry.user, entry.session)
        if not (repairer and archive.is_local and repairer.mend_manifest(stored, entry.id)):
            archive.storage.delete(entry.key)

    def _check_session(
        self, session: tuple[StoredSession, Contents], entries: dict[tuple[str, str], log.LogEntry]
    ) -> tuple[int, int]:
        stored, contents = session
        is_sound: dict[str, bool] = {}
        read_ids = set()
        for snapshot_id, manifest_keys in contents.manifests.items():
            entry = entries.pop((stored.name, snapshot_id), None)
            if not (manifest := self._check_manifest(stored, snapshot_id, manifest_keys)):
                continue
            read_ids.add(snapshot_id)
            fresh = {s.key: s for s in manifest.segments if s.key not in is_sound}
            check = partial(self._check_segment, stored, manifest)
            results = in_order(check, fresh.values(), CPU_WORKERS, lambda segment: 2 * segment.size)
            is_sound.update(zip(fresh, results, strict=True))
            if not all(is_sound[segment.key] for segment in manifest.segments):
                self._stop_owing(stored, snapshot_id)
            where = f"{manifest.snapshot.ref} in {self._archive.name}"
            if not entry and self._report(f"{where} has no log entry"):
                is_encrypted = all(key.endswith(".age") for key in manifest_keys)
                self._archive.put_log_entry(manifest.snapshot, encrypted=is_encrypted)
        if read_ids == contents.manifests.keys():
            self._add_unnamed(stored, contents, set(is_sound))
        return len(contents.manifests), len(is_sound)

    def _add_unnamed(self, stored: StoredSession, contents: Contents, named: set[str]) -> None:
        # The same snapshots under other recipients have segments of their own.
        others = {key.partition(".json")[2] for key in contents.manifest_keys}
        others -= {key.partition(".zst")[2] for key in named}
        for key in contents.segments:
            if key not in named and key.partition(".zst")[2] not in others:
                self._verdict.unnamed.append(stored.prefix + key)

    def _check_manifest(
        self, stored: StoredSession, snapshot_id: str, manifest_keys: list[str]
    ) -> Manifest | None:
        try:
            return stored.read_any(manifest_keys)
        except KeyNeeded as error:
            self._verdict.faults.append(f"not checked: {error}")
        except Damaged as error:
            if not self._repairer or isinstance(error.__cause__, NewerFormat):
                self._verdict.faults.append(str(error))
            elif self._repairer.mend_manifest(stored, snapshot_id):
                self._verdict.repairs.append(str(error))
                with suppress(KeyNeeded):
                    return stored.read_manifest(stored.manifest_key(snapshot_id))
            else:
                self._verdict.faults.append(f"{error}{_NO_COPY}")
                self._stop_owing(stored, snapshot_id)
        return None

    def _check_segment(self, stored: StoredSession, manifest: Manifest, segment: Segment) -> bool:
        self._advance(segment.size)
        try:
            stored.read(segment)
        except Damaged as error:
            if self._repairer and self._repairer.mend_segment(stored, manifest, segment):
                self._verdict.repairs.append(str(error))
            else:
                self._verdict.faults.append(f"{error}{_NO_COPY}" if self._repairer else str(error))
                return False
        return True

    def _stop_owing(self, stored: StoredSession, snapshot_id: str) -> None:
        """A local snapshot that is past repair would otherwise fail every push."""
        if not (self._repairer and self._archive.is_local):
            return
        for queue in queues.every():
            if snapshot_id in queue.owed_of(stored.name):
                queue.remove(stored.name, snapshot_id)
                self._verdict.faults.append(
                    f"{stored.name}@{snapshot_id} is damaged, so it is taken out of the queue for "
                    f"{queue.addressee().name or queue.id}"
                )

    def _report(self, fault: str) -> bool:
        """Note a fault that can be mended, and tell whether to mend it."""
        if self._repairer:
            self._verdict.repairs.append(fault)
        else:
            self._verdict.faults.append(fault)
        return self._repairer is not None
