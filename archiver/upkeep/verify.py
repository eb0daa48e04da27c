"""Checking that every snapshot is whole and listed, and mending what can be mended."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from archiver.capture import files
from archiver.errors import ArchiverError, Damaged
from archiver.format import compression, keys, log
from archiver.format.archive import Archive, Contents, StoredSession
from archiver.format.manifest import Manifest, Segment
from archiver.format.masking import Masker
from archiver.settings import config
from archiver.settings.policy import Policy
from archiver.state import sessions
from archiver.system import progress
from archiver.system.threads import BYTES_IN_FLIGHT, CPU_WORKERS, in_order
from archiver.transfer import upload


@dataclass
class Verdict:
    snapshots: int = 0
    segments: int = 0
    faults: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)


class Verification:
    def __init__(self, archive: Archive, others: list[Archive], *, repair: bool) -> None:
        """`others` are where a sound copy of a damaged segment may be found."""
        self._archive, self._others, self._repair = archive, others, repair
        self._verdict = Verdict()

    def run(self, user: str | None = None) -> Verdict:
        archive = self._archive
        with progress.bar(f"verifying {archive.name}", None) as self._advance:
            for name in [keys.name_of(user)] if user else archive.users():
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
            if self._report(f"log entry {entry.key} in {archive.name} has no manifest"):
                archive.storage.delete(entry.key)

    def _check_session(
        self, session: tuple[StoredSession, Contents], entries: dict[tuple[str, str], log.Entry]
    ) -> tuple[int, int]:
        folder, contents = session
        checked: set[str] = set()
        for snapshot_id, key in contents.manifests.items():
            entry = entries.pop((folder.name, snapshot_id), None)
            try:
                manifest = folder.read_manifest(key)
            except Damaged as error:
                self._verdict.faults.append(str(error))
                continue
            fresh = {s.key: s for s in manifest.segments if s.key not in checked}
            checked.update(fresh)
            check = partial(self._check_segment, folder, manifest)
            list(in_order(check, fresh.values(), CPU_WORKERS, lambda segment: 2 * segment.size))
            where = f"{manifest.snapshot.ref} in {self._archive.name}"
            if not entry and self._report(f"{where} has no log entry"):
                self._archive.put_log_entry(manifest.snapshot, encrypted=key.endswith(".age"))
        return len(contents.manifests), len(checked)

    def _report(self, fault: str) -> bool:
        """Note a fault that can be mended, and tell whether to mend it."""
        (self._verdict.repairs if self._repair else self._verdict.faults).append(fault)
        return self._repair

    def _check_segment(self, folder: StoredSession, manifest: Manifest, segment: Segment) -> None:
        try:
            folder.read(segment)
        except Damaged as error:
            # Content goes back only under the same encryption that its name promises.
            writable = segment.key.endswith(".zst" + self._archive.cipher.suffix)
            candidates = (
                self._candidates(folder, manifest, segment) if self._repair and writable else ()
            )
            if content := next((c for c in candidates if keys.digest([c]) == segment.digest), None):
                folder.delete(segment.key)  # some storages never overwrite
                folder.put_segment(
                    segment.key, compression.compress(content), manifest.snapshot.tags
                )
                self._verdict.repairs.append(str(error))
            else:
                self._verdict.faults.append(f"{error}{'; no sound copy was found' * self._repair}")
        self._advance(segment.size)

    def _candidates(
        self, folder: StoredSession, manifest: Manifest, segment: Segment
    ) -> Iterator[bytes]:
        """Yield what might be a segment's content: from the client's file, or another archive."""
        number, file = next((n, f) for n, f in enumerate(manifest.files) if segment in f.segments)
        index = file.segments.index(segment)
        head = sessions.Head(folder.name)
        if not number and head.transcript_path:
            try:
                with files.opened(head.transcript_path) as (span, _):
                    start = sum(earlier.size for earlier in file.segments[:index])
                    yield span.after(start).first(segment.size).read()
            except (ArchiverError, OSError):
                pass  # the client has removed it
        users = {folder.user, keys.name_of(head.user or folder.user), keys.name_of(Policy().user)}
        for archive in self._others:
            for user in users:
                try:
                    other = archive.session(user, folder.name)
                    twin = other.read_manifest(other.manifests()[manifest.id]).files[number]
                    yield other.read(twin.segments[index])
                    yield list(upload.pieces(twin))[index].masked(other, self._masker())[0]
                except (ArchiverError, LookupError):
                    continue  # it has no sound copy either

    def _masker(self) -> Masker:
        destination = config.destinations(config.valid_policy()).get(self._archive.name)
        return destination.masker() if destination else Masker()
