"""Taking secrets out of an archive that already has them.

For each session the order is new segments, manifests, a mark in the log, then the old objects and
their old versions. So a crash loses no snapshot, and a second run finishes the job.
"""

import time
from collections.abc import Iterable

import msgspec

from archiver.errors import Damaged, describe
from archiver.format import compression, keys, log
from archiver.format.archive import Archive
from archiver.format.encryption import Cipher, KeyNeeded
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.stored_session import Contents, StoredSession
from archiver.state import store
from archiver.system.threads import CPU_WORKERS, in_order
from archiver.transfer.masking.fingerprints import Fingerprint
from archiver.transfer.masking.masker import Masker
from archiver.transfer.masking.session import Piece, SessionMasker, pieces, weight
from archiver.upkeep.old_versions import OldVersions

_MOST_ROUNDS = 3


class SessionRedaction:
    """What one session holds that must go. Making one only reads."""

    def __init__(
        self,
        stored: StoredSession,
        contents: Contents,
        old_versions: OldVersions,
        rules: Masker,
        secrets: set[Fingerprint],
    ) -> None:
        """With no `secrets`, all that this machine knows of the session is applied."""
        self.stored, self.old_versions = stored, old_versions
        self._rules, self._secrets = rules, secrets
        self.unchecked: list[str] = []
        self._examine(contents)
        self.title = next((m.title for m in reversed(self._manifests.values())), None)
        self.title = self.title and self._masker.mask_text(self.title)
        self.old_versions.examine(self._masker, self._stale_segments)

    @property
    def is_needed(self) -> bool:
        return bool(self._stale_segments or self._stale_manifests or self.old_versions.stale)

    def _examine(self, contents: Contents) -> None:
        self._contents, self.unchecked = contents, []
        self._manifests = self._read_manifests()
        named = [
            piece
            for manifest in self._manifests.values()
            for file in manifest.files
            for piece in pieces(file)
        ]
        unnamed = self._pieces_of(sorted(set(contents.segments) - {p.segment.key for p in named}))
        self._masker = self._learn(unnamed)
        self._counts = self._count_secrets(named + unnamed)
        self._stale_segments = {piece.segment.key for piece in self._counts}
        self._stale_manifests = [key for key in self._manifests if self._is_stale(key)]

    def _read_manifests(self) -> dict[str, Manifest]:
        found = {}
        for key in self._contents.manifest_keys:
            try:
                found[key] = self.stored.read_manifest(key)
            except (Damaged, KeyNeeded) as error:
                self.unchecked.append(describe(error))
        return found

    def _count_secrets(self, every_piece: list[Piece]) -> dict[Piece, int]:
        """Return the pieces that masking changes, each with its number of secrets."""
        listed = set(self._contents.segments)
        there = [piece for piece in dict.fromkeys(every_piece) if piece.segment.key in listed]
        counts = zip(there, in_order(self._count, there, CPU_WORKERS, weight), strict=True)
        return {piece: count for piece, count in counts if count is not None}

    def _is_stale(self, manifest_key: str) -> bool:
        manifest = self._manifests[manifest_key]
        if self._masker.mask_manifest(manifest) != manifest:
            return True
        return any(segment.key in self._stale_segments for segment in manifest.segments)

    def _learn(self, unnamed: list[Piece]) -> SessionMasker:
        masker = SessionMasker(self._rules, self.stored.name, self.stored.read)
        if self._secrets:
            masker.known = set(self._secrets)
            return masker
        masker.learn(self._manifests.values())
        masker.learn_from(unnamed)
        # Where a value was first seen, the destination's copy is masked, and cannot tell.
        local = store.session_named(self.stored.name)
        if not self.stored.archive.is_local and (manifests := list(local.sound_manifests())):
            own = SessionMasker(self._rules, local.name, local.read)
            own.learn(manifests)
            masker.known |= own.known
        return masker

    def _pieces_of(self, segment_keys: Iterable[str]) -> list[Piece]:
        found = []
        for key in segment_keys:
            try:
                found.append(Piece(None, self.stored.segment_at(key), None))
            except (Damaged, KeyNeeded) as error:
                self.unchecked.append(describe(error))
        return found

    def _count(self, piece: Piece) -> int | None:
        """Return how many secrets start in a piece; None if masking does not change it."""
        try:
            masked, count = self._masker.mask(piece, self._read_or_blank)
        except (Damaged, KeyNeeded) as error:
            self.unchecked.append(describe(error))
            return None
        return count if keys.digest([masked]) != piece.segment.digest else None

    def _read_or_blank(self, segment: Segment) -> bytes:
        """A neighbour that has expired must not keep a segment from being checked."""
        return self.stored.read(segment) if segment.key in self._contents.segments else b""

    def apply(self) -> list[str]:
        """Rewrite the session, and return what remains that should not."""
        remaining = self._rewrite_manifests()
        stale_segments = self._stale_segments
        if self._manifests and (self._stale_manifests or stale_segments):
            self._mark_in_log()
        if remaining or (stale_segments and self._has_unread_manifest()):
            # A manifest that could not be rewritten may still need them.
            return remaining + [
                f"{self.stored.prefix}{key} stays" for key in sorted(stale_segments)
            ]
        for key in stale_segments - {segment.key for segment in self._written.values()}:
            self.stored.delete(key)
        return self.old_versions.remove_stale(self._masker, stale_segments)

    def _rewrite_manifests(self) -> list[str]:
        """Go on until no new snapshot has arrived meanwhile: its owner may be pushing."""
        for _ in range(_MOST_ROUNDS):
            self._written: dict[tuple[Piece, str], Segment] = {}
            faults = list(filter(None, map(self._rewrite, self._stale_manifests)))
            now = self.stored.contents()
            if faults or now.manifests == self._contents.manifests:
                return faults
            self._examine(now)
        return [f"{self.stored.prefix} is being written to; run this again"]

    def _has_unread_manifest(self) -> bool:
        return len(self._manifests) < len(self._contents.manifest_keys)

    def _rewrite(self, key: str) -> str | None:
        """Replace one manifest, or say why that cannot be done."""
        manifest, archive = self._manifests[key], self.stored.archive
        is_plain = key == keys.manifest_key(manifest.id)
        if not is_plain and key != self.stored.manifest_key(manifest.id):
            return (
                f"{self.stored.prefix}{key} is encrypted to other recipients than {archive.name}'s"
            )
        target = self.stored
        if is_plain:
            target = Archive(archive.name, archive.storage, Cipher()).session(
                self.stored.user, self.stored.name
            )

        files, count = [], 0
        for file in manifest.files:
            its_pieces = list(pieces(file))
            count += sum(self._counts.get(piece, 0) for piece in its_pieces)
            files.append(
                File.of(file.path, [self._segment(p, target, manifest) for p in its_pieces])
            )
        rewritten = self._masker.mask_manifest(
            msgspec.structs.replace(
                manifest, files=files, masked=manifest.masked + count, redacted=True
            )
        )
        target.put_manifest(rewritten)
        if self.stored.read_manifest(key) != rewritten:
            return f"{archive.name} does not let {self.stored.prefix}{key} be replaced"
        old_entry, new_entry = (log.key_of(m.snapshot) for m in (manifest, rewritten))
        if is_plain and old_entry != new_entry:
            archive.put_log_entry(rewritten.snapshot)
            archive.storage.delete(old_entry)
        return None

    def _segment(self, piece: Piece, target: StoredSession, manifest: Manifest) -> Segment:
        if piece.segment.key not in self._stale_segments:
            return piece.segment
        suffix = target.archive.cipher.suffix
        if (piece, suffix) not in self._written:
            content = self._masker.mask(piece, self._read_or_blank).content
            whole_rows = keys.holds_whole_rows(piece.segment.key)
            key = keys.segment_key(keys.digest([content]), whole_rows) + suffix
            frame = compression.compress(content)
            target.put_segment(key, frame, manifest.snapshot.tags)
            self._written[piece, suffix] = Segment(key, len(content), len(frame))
        return self._written[piece, suffix]

    def _mark_in_log(self) -> None:
        """Tell other readers that what they have indexed of this session is out of date."""
        key = log.rewrite_key(self.stored.user, self.stored.name, time.time_ns())
        self.stored.archive.storage.put(key, b"", {})
