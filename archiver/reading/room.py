"""How much room things take."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from archiver.errors import Damaged
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession


class Room(NamedTuple):
    """What one session takes in one archive."""

    size: int
    """The bytes of its manifests, and of the segments that they name."""
    newest: Manifest | None


def of_session(
    stored: StoredSession, manifest_keys: list[str], known: Iterable[tuple[Manifest, int]] = ()
) -> Room:
    """`known` are further manifests that have been read already, each with its size."""
    manifests = list(known)
    for key in manifest_keys:
        with suppress(Damaged, KeyNeeded):
            manifests.append(stored.read_with_size(key))
    size = sum(manifest_size for _, manifest_size in manifests)
    segments = {each.key: each for manifest, _ in manifests for each in manifest.segments}
    for segment in segments.values():
        with suppress(Damaged):
            size += segment.stored or len(stored.read_with_frame(segment)[1])
    return Room(size, manifests[-1][0] if manifests else None)


def of_folder(path: str) -> int:
    size = 0
    with suppress(FileNotFoundError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                is_folder = entry.is_dir(follow_symlinks=False)
                size += of_folder(entry.path) if is_folder else entry.stat().st_size
    return size
