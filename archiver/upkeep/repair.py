"""Finding a sound copy of a damaged segment or manifest, and putting it in place."""

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from archiver.capture import files
from archiver.errors import ArchiverError, Damaged
from archiver.format import compression, keys
from archiver.format.archive import Archive
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.stored_session import StoredSession
from archiver.settings.policy import Policy
from archiver.state import sessions, store
from archiver.transfer import destinations, permission, upload
from archiver.transfer.masking.masker import Masker
from archiver.transfer.masking.session import SessionMasker, pieces
from archiver.transfer.permission import Gate, Request
from archiver.transfer.receipts import Receipt


class Repairer:
    """Mends one archive from the client's own files and from the other archives."""

    def __init__(self, archive: Archive, others: list[Archive]) -> None:
        self._archive, self._others, self._policy = archive, others, Policy()
        known = destinations.in_force(self._policy)
        self._destination = next((each for each in known if each.name == archive.name), None)

    def mend_segment(self, stored: StoredSession, manifest: Manifest, segment: Segment) -> bool:
        # Content goes back only under the same encryption that its name promises.
        if not segment.key.endswith(".zst" + self._archive.cipher.suffix):
            return False
        for content in self._candidates(stored, manifest, segment):
            if keys.digest([content]) == segment.digest:
                stored.delete(segment.key)  # some storages never overwrite
                frame = compression.compress(content)
                stored.put_segment(segment.key, frame, manifest.snapshot.tags)
                return True
        return False

    def mend_manifest(self, stored: StoredSession, snapshot_id: str) -> bool:
        for twin, manifest in self._twins(stored, snapshot_id):
            with suppress(Damaged):
                if self._archive.is_local:
                    _fetch(stored, twin, manifest)
                    return True
                if twin.archive.is_local and self._send_again(stored, twin, manifest):
                    return True
        return False

    def _send_again(self, remote: StoredSession, local: StoredSession, manifest: Manifest) -> bool:
        if not (destination := self._destination):
            return False
        terms = permission.terms_of(destination.id, self._policy)
        if Gate(local).why_held(manifest, destination.place, terms, Request.HISTORY):
            return False
        user = manifest.user if local.user == remote.user else self._policy.user
        if keys.name_of(user) != remote.user:
            return False
        remote.delete(remote.manifest_key(manifest.id))  # some storages never overwrite
        sending = upload.SessionUpload(local, remote, self._masker(), Receipt(), remote.contents())
        return sending.send(manifest, user) is not None

    def _twins(
        self, stored: StoredSession, snapshot_id: str
    ) -> Iterator[tuple[StoredSession, Manifest]]:
        """Yield the same snapshot as each other archive has it."""
        names = (stored.user, store.state_of(stored.name).user, self._policy.user)
        for archive in self._others:
            for user in {keys.name_of(name) for name in names if name}:
                twin = archive.session(user, stored.name)
                try:
                    manifest = twin.read_any(twin.manifests()[snapshot_id])
                except ArchiverError, LookupError:
                    continue  # it has no sound copy either
                yield twin, manifest

    def _candidates(
        self, stored: StoredSession, manifest: Manifest, segment: Segment
    ) -> Iterator[bytes]:
        """Yield what might be a segment's content: from the client's file, or another archive."""
        number, file = next((n, f) for n, f in enumerate(manifest.files) if segment in f.segments)
        index = file.segments.index(segment)
        own_file = sessions.SessionState(stored.name).transcript_path
        if not number and own_file:
            with suppress(ArchiverError, OSError), files.opened(own_file) as (span, _):
                start = sum(earlier.size for earlier in file.segments[:index])
                yield span.after(start).first(segment.size).read()
        for twin, its_manifest in self._twins(stored, manifest.id):
            with suppress(ArchiverError, LookupError):
                its_file = its_manifest.files[number]
                yield twin.read(its_file.segments[index])
                masker = SessionMasker(self._masker(), twin.name, twin.read)
                masker.learn(twin.sound_manifests())
                yield masker.mask(list(pieces(its_file))[index]).content

    def _masker(self) -> Masker:
        return self._destination.masker() if self._destination else Masker()


def _fetch(local: StoredSession, remote: StoredSession, manifest: Manifest) -> None:
    """Rebuild a local manifest from a destination's, naming the unmasked segments that are here."""
    here = _segments_in(local)
    masked_segments = 0

    def own(segment: Segment) -> Segment:
        nonlocal masked_segments
        candidates = [each for each in here if each.size == segment.size]
        if same := next((each for each in candidates if each.digest == segment.digest), None):
            return same
        content, frame = remote.read_with_frame(segment)
        for candidate in candidates:
            with suppress(Damaged):
                if _differs_only_by_masking(local.read(candidate), content):
                    return candidate
        masked_segments += 1
        key = keys.segment_key(segment.digest, keys.holds_whole_rows(segment.key))
        local.put_segment(key, frame, {})
        return Segment(key, segment.size, len(frame))

    rebuilt = [File.of(file.path, list(map(own, file.segments))) for file in manifest.files]
    with sessions.lock(local.name):
        user = store.state_of(local.name).user or local.user
        masked = manifest.masked if masked_segments else 0
        manifest = msgspec.structs.replace(manifest, user=user, files=rebuilt, masked=masked)
        local.put_manifest(manifest)


def _segments_in(local: StoredSession) -> list[Segment]:
    found = []
    for key in local.contents("data/").segments:
        with suppress(Damaged):
            found.append(local.segment_at(key))
    return found


def _differs_only_by_masking(original: bytes, masked: bytes) -> bool:
    masked = masked.replace(b"\\u002a", b"******")
    return all(original.startswith(run[0], run.start()) for run in re.finditer(rb"[^*]+", masked))
