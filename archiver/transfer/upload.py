"""Copying one session's snapshots to another archive: masked, then encrypted."""

import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache

import msgspec

from archiver.errors import AccessDenied, Damaged
from archiver.format import compression, keys
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.stored_session import Contents, StoredSession
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer import exposure
from archiver.transfer.masking.masker import Masker
from archiver.transfer.masking.session import Piece, SessionMasker, pieces, weight
from archiver.transfer.receipts import Receipt, Sent

_RECENT_SEGMENTS = 2


class SessionUpload:
    """Sends snapshots of one session. Each that it commits is whole.

    It takes a segment to be there only if the destination has just listed it or accepted it.
    """

    def __init__(
        self,
        source: StoredSession,
        target: StoredSession,
        masker: Masker,
        receipt: Receipt,
        listed: Contents | None,
        manifests: list[Manifest] | None = None,
    ) -> None:
        """`listed` is what the target has of the session; None if it will not say.

        `manifests` are the source's, if the caller has read them already.
        """
        if receipt.user != target.user:
            receipt.start_afresh(target.user)
        self._source, self._target, self._rules, self._receipt = source, target, masker, receipt
        self._manifests, self._is_blind = manifests, listed is None
        # Learning its secrets and sending it each read a segment, which may be a download.
        self._read_with_frame = lru_cache(_RECENT_SEGMENTS)(source.read_with_frame)
        self._contents = listed = listed or Contents({}, [])
        self._listed = {*listed.manifest_keys, *listed.segments}
        # A session that has been idle this long may be pruned at any moment.
        newest = receipt.newest if self._is_blind else max(listed.manifests, default="")
        self._may_build = not newest or keys.is_recent(newest[:8])
        usable = filter(_may_build_on, listed.segments) if self._may_build else []
        self._there = {keys.undated(key): key for key in usable}
        self.is_exposed = False
        """True once the destination is found to have text that would now be masked."""

    @cached_property
    def masker(self) -> SessionMasker:
        source, receipt = self._source, self._receipt
        manifests = self._manifests or list(source.sound_manifests())
        if self._contents.manifests and not self._has_every_segment_sent():
            exposure.respect_redactions(source, manifests, self._target, self._contents)
        has_same_rules = receipt.masker == self._rules.fingerprint
        findings = receipt.findings if has_same_rules else {}
        # A masker that referred to this upload would keep it in memory until a full collection.
        read = self._read_with_frame
        masker = SessionMasker(self._rules, source.name, lambda it: read(it)[0], findings)
        if has_same_rules:
            masker.known.update(receipt.known)
        masker.learn(manifests)
        if masker.fingerprint != receipt.masking:
            if exposure.was_sent_unmasked(masker, source, manifests, receipt):
                self._record_exposure()
            receipt.snapshots = []
        receipt.masker, receipt.masking = self._rules.fingerprint, masker.fingerprint
        receipt.segments = {n: sent for n, sent in receipt.segments.items() if n in masker.pieces}
        receipt.findings, receipt.known = masker.findings, sorted(masker.known)
        return masker

    def send(self, manifest: Manifest, user: str) -> Manifest | None:
        """See that a snapshot is there. Return its manifest there, or None if nothing was put."""
        masker, receipt = self.masker, self._receipt
        key = self._target.manifest_key(manifest.id)
        if (
            manifest.id in receipt.snapshots
            and key in self._listed
            and self._has_every_segment_sent()
        ):
            self.is_exposed |= receipt.is_exposed
            return None
        origin = self._source.archive.place if self._target.archive.is_local else None
        manifest = msgspec.structs.replace(
            manifest, user=user, folders=None, capture_id=None, copied_from=origin
        )
        sent, there = None, self._whole_there(key)
        if there:
            self.is_exposed |= exposure.lacks_masking(masker, manifest, self._target, there)
        else:
            sent = there = self._put_segments(manifest)
            self._target.put_manifest(sent)
            self.is_exposed |= receipt.is_exposed and (self._is_blind or key in self._listed)
        # The log entry comes last, so a push that was killed may have left it out.
        archive = self._target.archive
        archive.put_log_entry(there.snapshot, encrypted=bool(archive.cipher.suffix))
        receipt.record(manifest, is_as_sent=sent is not None)
        return sent

    def _record_exposure(self) -> None:
        self.is_exposed = self._receipt.is_exposed = True

    def _has_every_segment_sent(self) -> bool:
        sent = self._receipt.segments.values()
        return bool(sent) and all(each.segment.key in self._listed for each in sent)

    def _whole_there(self, key: str) -> Manifest | None:
        if key in self._listed:
            with suppress(AccessDenied, Damaged, KeyNeeded):  # what cannot be checked is sent again
                there = self._target.read_manifest(key)
                if all(segment.key in self._listed for segment in there.segments):
                    return there
        return None

    def _put_segments(self, manifest: Manifest) -> Manifest:
        """Put what the destination lacks, and return the manifest that names it all."""
        tags = manifest.snapshot.tags
        layout = [list(pieces(file)) for file in manifest.files]
        wanted = {piece.identity: piece for file in layout for piece in file}
        uploads = in_order(
            lambda piece: self._ensure(piece, tags), wanted.values(), 2 * CPU_WORKERS, weight
        )
        sent = self._receipt.segments
        for identity, upload in zip(wanted, list(uploads), strict=True):
            self._record(identity, upload)
        files = [
            File.of(file.path, [sent[piece.identity].segment for piece in its_pieces])
            for file, its_pieces in zip(manifest.files, layout, strict=True)
        ]
        masked = sum(sent[piece.identity].masked for file in layout for piece in file)
        return self.masker.mask_manifest(
            msgspec.structs.replace(manifest, files=files, masked=manifest.masked + masked)
        )

    def _record(self, identity: str, upload: Sent) -> None:
        earlier = self._receipt.segments.get(identity, upload)
        if earlier.segment.key != upload.segment.key:
            self._receipt.snapshots = []
        may_still_be_there = self._is_blind or earlier.segment.key in self._listed
        if earlier.masked < upload.masked and may_still_be_there:
            self._record_exposure()
        self._receipt.segments[identity] = upload

    def _ensure(self, piece: Piece, tags: Mapping[str, str]) -> Sent:
        masking, known = self.masker.fingerprint, self._receipt.segments.get(piece.identity)
        key = known and self._there.get(keys.undated(known.segment.key))
        if known and key and known.masking == masking:
            return Sent(msgspec.structs.replace(known.segment, key=key), known.masked, masking)

        digest, frame, count = self._masked(piece)
        key = keys.segment_key(digest, keys.holds_whole_rows(piece.segment.key))
        key += self._target.archive.cipher.suffix
        content_name = keys.undated(key)
        if content_name not in self._there:
            earlier = known.segment.key if known and self._is_blind and self._may_build else ""
            may_be_there = keys.undated(earlier) == content_name and _may_build_on(earlier)
            if may_be_there:
                key = earlier
            self._target.put_segment(key, frame, tags, may_be_there=may_be_there)
            self._there[content_name] = key
        segment = Segment(self._there[content_name], piece.segment.size, len(frame))
        return Sent(segment, count, masking)

    def _masked(self, piece: Piece) -> tuple[str, bytes, int]:
        """Return the masked content's digest and frame, and how many secrets it had."""
        content, frame = self._read_with_frame(piece.segment)
        masked, count = self.masker.mask(
            piece,
            lambda segment: content if segment is piece.segment else self._source.read(segment),
        )
        if masked == content:
            return piece.segment.digest, frame, count
        return keys.digest([masked]), compression.compress(masked), count


def _may_build_on(key: str) -> bool:
    """A name from the future means that a clock was wrong, and hides the object's real age."""
    day = keys.segment_day(key)
    return keys.is_recent(day) and day <= keys.day(time.time_ns())
