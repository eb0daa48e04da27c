"""Copying one session's snapshots to one destination: masked, then encrypted."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from archiver.errors import AccessDenied, NotFound
from archiver.format import compression, keys
from archiver.format.archive import Contents, StoredSession
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.masking import CONTEXT_SIZE, Masker
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer.queues import Queue


class Sent(msgspec.Struct, array_like=True):
    segment: Segment
    masked: int


class Receipt(msgspec.Struct):
    """What this machine has sent of a session. It spares the masking of old bytes."""

    user: str = ""
    masker: str = ""
    segments: dict[str, Sent] = {}
    snapshots: list[str] = []
    durable: bool = True
    removed_through: str = ""
    """The user removed the snapshots up to this id there, so `push --all` leaves them out."""

    @classmethod
    def load(cls, box: Queue, session: str) -> "Receipt":
        try:
            return msgspec.convert(box.receipt(session), cls)
        except msgspec.ValidationError:
            return cls()

    def save(self, box: Queue, session: str) -> None:
        box.save_receipt(session, msgspec.to_builtins(self))


class Piece(NamedTuple):
    """A local segment, with the neighbours into which one of its secrets could run."""

    before: Segment | None
    segment: Segment
    after: Segment | None

    @property
    def identity(self) -> str:
        return keys.short_hash(*(s and keys.undated(s.key) for s in self), length=32)

    def masked(self, local: StoredSession, masker: Masker) -> tuple[bytes, bytes | None, int]:
        """Return the masked content, the local frame if it still serves, and a secrets' count."""
        before = local.read(self.before)[-CONTEXT_SIZE:] if self.before else b""
        after = local.read(self.after)[:CONTEXT_SIZE] if self.after else None
        content, frame = local.read_with_frame(self.segment)
        masked, count = masker.mask(content, before, after)
        return masked, frame if masked is content else None, count


def pieces(file: File) -> Iterator[Piece]:
    padded = [None, *file.segments, None]
    for before, segment, after in zip(padded, file.segments, padded[2:], strict=False):
        alone = keys.holds_whole_rows(segment.key)
        yield Piece(None, segment, None) if alone else Piece(before, segment, after)


class SessionUpload:
    def __init__(
        self,
        local: StoredSession,
        remote: StoredSession,
        masker: Masker,
        receipt: Receipt,
        listed: Contents | None,
    ) -> None:
        """`listed` is what the destination has of the session; None if it will not say."""
        if (receipt.user, receipt.masker) != (remote.user, masker.fingerprint):
            receipt.user, receipt.masker = remote.user, masker.fingerprint
            receipt.segments, receipt.snapshots = {}, []
        self._local, self._remote, self._masker, self._receipt = local, remote, masker, receipt
        self._committed = set(listed.manifests if listed else ())
        there = listed.segments if listed else [s.segment.key for s in receipt.segments.values()]
        newest = max(self._committed if listed else receipt.snapshots, default=None)
        if newest and not keys.is_recent(newest[:8]):
            there = []  # a session that idle may be pruned at any moment, however new its objects
        self._there = {keys.undated(key): key for key in sorted(there) if _may_build_on(key)}

    def send(self, manifest: Manifest, user: str) -> Manifest:
        """Upload a snapshot under a user's name, and return its manifest as it is there."""
        manifest = msgspec.structs.replace(manifest, user=user)
        tags = manifest.snapshot.tags
        layout = [list(pieces(file)) for file in manifest.files]
        wanted = {piece.identity: piece for file in layout for piece in file}
        uploads = in_order(
            lambda piece: self._ensure(piece, tags), wanted.values(), 2 * CPU_WORKERS, _weight
        )
        sent = self._receipt.segments
        sent.update(zip(wanted, uploads, strict=True))
        files = [
            File.of(file.path, [sent[piece.identity].segment for piece in its_pieces])
            for file, its_pieces in zip(manifest.files, layout, strict=True)
        ]
        masked = sum(sent[piece.identity].masked for file in layout for piece in file)
        manifest = self._masker.mask_manifest(
            msgspec.structs.replace(manifest, files=files, masked=masked)
        )
        if manifest.id not in self._committed:
            self._remote.put_manifest(manifest)
        archive = self._remote.archive
        archive.put_log_entry(manifest.snapshot, encrypted=bool(archive.cipher.suffix))
        self._receipt.snapshots = sorted({*self._receipt.snapshots, manifest.id})
        return manifest

    def has(self, snapshot_id: str) -> bool:
        """Tell whether an earlier push saw this snapshot through, and it is still there."""
        return snapshot_id in self._committed and snapshot_id in self._receipt.snapshots

    def _ensure(self, piece: Piece, tags: Mapping[str, str]) -> Sent:
        known = self._receipt.segments.get(piece.identity)
        if known and (key := self._there.get(keys.undated(known.segment.key))):
            return Sent(msgspec.structs.replace(known.segment, key=key), known.masked)
        content, frame, count = piece.masked(self._local, self._masker)
        digest = piece.segment.digest if frame else keys.digest([content])
        frame = frame or compression.compress(content)
        key = keys.segment_key(digest, keys.holds_whole_rows(piece.segment.key))
        key += self._remote.archive.cipher.suffix
        del content
        if keys.undated(key) not in self._there:
            self._remote.put_segment(key, frame, tags)
            self._there[keys.undated(key)] = key
        return Sent(Segment(self._there[keys.undated(key)], piece.segment.size, len(frame)), count)


def list_session(remote: StoredSession) -> Contents | None:
    with suppress(AccessDenied):  # an identity that may only put
        try:
            return remote.contents()
        except NotFound:  # a folder that the first put will make
            return Contents({}, [])
    return None


def _may_build_on(key: str) -> bool:
    """A name from the future means that a clock was wrong, and hides the object's real age."""
    day = keys.segment_day(key)
    return keys.is_recent(day) and day <= keys.day(time.time_ns())


def _weight(piece: Piece) -> int:
    return 2 * piece.segment.size
