"""Comparing what a destination has with what would be masked today, in both directions."""

from collections.abc import Iterator
from contextlib import suppress

from archiver.errors import AccessDenied, Damaged
from archiver.format import checkpoints, keys
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest, Segment
from archiver.format.stored_session import Contents, StoredSession
from archiver.state.decisions import Decisions
from archiver.system import shells
from archiver.transfer.masking import fingerprints
from archiver.transfer.masking.copies import Copies
from archiver.transfer.masking.session import Piece, SessionMasker, masked_in, pieces
from archiver.transfer.receipts import Receipt


def describe(sessions: str, destination: str) -> str:
    command = shells.of_user().join(["archiver", "redact", "--from", destination])
    return (
        f"{destination} still has text of {sessions} that is now known to be a secret, or that the "
        f"rules now mask; rotate it, then run `{command}` and give no secret"
    )


def was_sent_unmasked(
    masker: SessionMasker, local: StoredSession, manifests: list[Manifest], receipt: Receipt
) -> bool:
    """Tell whether a value that has just become known is in bytes that were sent before."""
    newly_known = masker.known.difference(receipt.known)
    if not (newly_known and receipt.sizes):
        return False
    copies = Copies(newly_known)
    for piece, size in _sent_pieces(manifests, receipt).items():
        with suppress(Damaged):
            findings = masker.findings.get(piece.identity)
            text = piece.text(local.read)
            secrets = findings.secrets if findings else []
            masked = [stretch for secret in secrets for stretch in secret]
            for (start, end), _ in copies.find(text.data[: text.start + size]):
                if not any(left <= start < right or left < end <= right for left, right in masked):
                    return True
    return False


def _sent_pieces(manifests: list[Manifest], receipt: Receipt) -> dict[Piece, int]:
    """Return how much of each piece was sent. One may since have been merged with later bytes."""
    sent = {}
    for manifest in manifests:
        for file in manifest.files:
            unsent_from = receipt.sizes.get(file.path, 0) if manifest is manifests[-1] else 0
            for piece in pieces(file):
                if piece.identity in receipt.segments:
                    sent[piece] = piece.segment.size
                elif unsent_from > 0:
                    sent[piece] = min(unsent_from, piece.segment.size)
                unsent_from -= piece.segment.size
    return sent


def lacks_masking(
    masker: SessionMasker, here: Manifest, remote: StoredSession, there: Manifest
) -> bool:
    """Tell whether a snapshot at a destination shows anything that is now masked."""
    if masker.mask_manifest(there) != there:
        return True
    for piece, segment in _pairs(here, there):
        masked, count = masker.mask(piece)
        if count and (segment.digest == piece.segment.digest or _shows(remote, segment, masked)):
            return True
    return False


def _shows(remote: StoredSession, segment: Segment, masked: bytes) -> bool:
    return keys.digest([masked]) != segment.digest and any(masked_in(remote.read(segment), masked))


def respect_redactions(
    local: StoredSession, manifests: list[Manifest], remote: StoredSession, listed: Contents
) -> None:
    """Learn what someone else has redacted there, so that the next upload does not undo it."""
    found: set[bytes] = set()
    # A checkpoint that is there may since have been replaced here, by one with the same bytes.
    by_run = {checkpoints.run_of(manifest.id): manifest for manifest in manifests}
    shared = [each for each in listed.manifests if checkpoints.run_of(each) in by_run]
    with suppress(AccessDenied, Damaged, KeyNeeded):
        there = remote.read_any(listed.manifests[shared[-1]]) if shared else None
        if there and there.redacted:
            found.update(_masked_there(local, by_run[checkpoints.run_of(there.id)], remote, there))
    # A plain word that a rule masked after its name would ruin the rest of the session.
    secrets = (value for value in found if len(value) >= 6 and not _is_plain_word(value))
    Decisions(local.name).mark_redacted(fingerprints.of_values(secrets))


def _masked_there(
    local: StoredSession, here: Manifest, remote: StoredSession, there: Manifest
) -> Iterator[bytes]:
    own_files = {file.path: file for file in here.files}
    for file in there.files:
        own, start = own_files.get(file.path), 0
        unmasked = set(own.digests if own else ())
        for segment in file.segments:
            if own and segment.digest not in unmasked:
                original = b"".join(local.read_range(own, start, start + segment.size))
                yield from masked_in(original, remote.read(segment))
            start += segment.size


def _is_plain_word(value: bytes) -> bool:
    return value.isalpha() and value.islower() and len(value) < 12


def _pairs(here: Manifest, there: Manifest) -> Iterator[tuple[Piece, Segment]]:
    for file, its_copy in zip(here.files, there.files, strict=False):
        for piece, segment in zip(pieces(file), its_copy.segments, strict=False):
            if piece.segment.size == segment.size:
                yield piece, segment
