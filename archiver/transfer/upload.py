"""Copying one session's snapshots to one destination: masked, then encrypted."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from archiver.errors import AccessDenied, Damaged
from archiver.format import compression, keys
from archiver.format.archive import Contents, StoredSession
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest, Segment
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer.masking.masker import CONTEXT_SIZE, Masker
from archiver.transfer.receipts import Receipt, Sent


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
    """Sends snapshots of one session. Each that it commits is whole.

    It takes a segment to be there only if the destination has just listed it or accepted it.
    """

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
        self._is_blind = listed is None
        listed = listed or Contents({}, [])
        self._listed = {*listed.manifest_keys, *listed.segments}
        # A session that has been idle this long may be pruned at any moment.
        newest = max(receipt.snapshots if self._is_blind else listed.manifests, default=None)
        self._may_build = not newest or keys.is_recent(newest[:8])
        usable = filter(_may_build_on, listed.segments) if self._may_build else []
        self._there = {keys.undated(key): key for key in usable}

    def send(self, manifest: Manifest, user: str) -> Manifest | None:
        """See that a snapshot is there. Return its manifest there, or None if nothing was put."""
        if self._receipt_still_holds(manifest.id):
            return None
        manifest = msgspec.structs.replace(manifest, user=user, folders=None)
        sent, there = None, self._whole_there(manifest.id)
        if not there:
            sent = there = self._put_segments(manifest)
            self._remote.put_manifest(sent)
        # The log entry comes last, so a push that was killed may have left it out.
        archive = self._remote.archive
        archive.put_log_entry(there.snapshot, encrypted=bool(archive.cipher.suffix))
        if sent:
            self._receipt.snapshots = sorted({*self._receipt.snapshots, manifest.id})
        self._receipt.newest = max(self._receipt.newest, manifest.id)
        return sent

    def _receipt_still_holds(self, snapshot_id: str) -> bool:
        return (
            snapshot_id in self._receipt.snapshots
            and self._remote.manifest_key(snapshot_id) in self._listed
            and all(sent.segment.key in self._listed for sent in self._receipt.segments.values())
        )

    def _whole_there(self, snapshot_id: str) -> Manifest | None:
        key = self._remote.manifest_key(snapshot_id)
        if key not in self._listed:
            return None
        try:
            there = self._remote.read_manifest(key)
        except (AccessDenied, Damaged, KeyNeeded):
            return None  # what cannot be checked is sent again
        return there if all(segment.key in self._listed for segment in there.segments) else None

    def _put_segments(self, manifest: Manifest) -> Manifest:
        """Put what the destination lacks, and return the manifest that names it all."""
        tags = manifest.snapshot.tags
        layout = [list(pieces(file)) for file in manifest.files]
        wanted = {piece.identity: piece for file in layout for piece in file}
        uploads = in_order(
            lambda piece: self._ensure(piece, tags), wanted.values(), 2 * CPU_WORKERS, _weight
        )
        sent = self._receipt.segments
        for identity, upload in zip(wanted, list(uploads), strict=True):
            if sent.get(identity, upload).segment.key != upload.segment.key:
                self._receipt.snapshots = []
            sent[identity] = upload
        files = [
            File.of(file.path, [sent[piece.identity].segment for piece in its_pieces])
            for file, its_pieces in zip(manifest.files, layout, strict=True)
        ]
        masked = sum(sent[piece.identity].masked for file in layout for piece in file)
        return self._masker.mask_manifest(
            msgspec.structs.replace(manifest, files=files, masked=manifest.masked + masked)
        )

    def _ensure(self, piece: Piece, tags: Mapping[str, str]) -> Sent:
        known = self._receipt.segments.get(piece.identity)
        if known and (key := self._there.get(keys.undated(known.segment.key))):
            return Sent(msgspec.structs.replace(known.segment, key=key), known.masked)

        digest, frame, count = self._masked(piece, known)
        key = keys.segment_key(digest, keys.holds_whole_rows(piece.segment.key))
        key += self._remote.archive.cipher.suffix
        content_name = keys.undated(key)
        if content_name not in self._there:
            earlier = known.segment.key if known and self._is_blind and self._may_build else ""
            may_be_there = keys.undated(earlier) == content_name and _may_build_on(earlier)
            if may_be_there:
                key = earlier
            self._remote.put_segment(key, frame, tags, may_be_there=may_be_there)
            self._there[content_name] = key
        return Sent(Segment(self._there[content_name], piece.segment.size, len(frame)), count)

    def _masked(self, piece: Piece, known: Sent | None) -> tuple[str, bytes, int]:
        """Return the masked content's digest and frame, and how many secrets it had."""
        if known and known.segment.digest == piece.segment.digest:
            return piece.segment.digest, self._local.read_with_frame(piece.segment)[1], known.masked
        content, frame, count = piece.masked(self._local, self._masker)
        if frame:
            return piece.segment.digest, frame, count
        return keys.digest([content]), compression.compress(content), count


def _may_build_on(key: str) -> bool:
    """A name from the future means that a clock was wrong, and hides the object's real age."""
    day = keys.segment_day(key)
    return keys.is_recent(day) and day <= keys.day(time.time_ns())


def _weight(piece: Piece) -> int:
    return 2 * piece.segment.size
