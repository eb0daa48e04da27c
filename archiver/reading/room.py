"""How much room things take."""

import os
from contextlib import suppress
from typing import NamedTuple

from archiver.errors import Damaged
from archiver.format.archive import StoredSession
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import Manifest, Segment


class Stored(NamedTuple):
    size: int
    """The bytes of its manifests, and of the segments that they name."""
    newest: Manifest | None


def of_session(stored: StoredSession, manifest_keys: list[str]) -> Stored:
    size, newest = 0, None
    segments: dict[str, Segment] = {}
    for key in manifest_keys:
        with suppress(Damaged, KeyNeeded):
            newest, manifest_size = stored.read_with_size(key)
            segments |= {segment.key: segment for segment in newest.segments}
            size += manifest_size
    for segment in segments.values():
        with suppress(Damaged):
            size += segment.stored or len(stored.read_with_frame(segment)[1])
    return Stored(size, newest)


def of_folder(path: str) -> int:
    size = 0
    with suppress(FileNotFoundError), os.scandir(path) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                is_folder = entry.is_dir(follow_symlinks=False)
                size += of_folder(entry.path) if is_folder else entry.stat().st_size
    return size
