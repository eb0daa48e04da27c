"""One session's folder in an archive: reading, checking and writing its manifests and segments."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from archiver.errors import Damaged, NotFound
from archiver.format import checkpoints, compression, keys
from archiver.format import manifest as manifests
from archiver.format.encryption import KeyNeeded
from archiver.format.manifest import File, Manifest, Segment
from archiver.storage.contract import MAX_OBJECT_SIZE

if TYPE_CHECKING:
    from archiver.format.archive import Archive

_MANIFEST = re.compile(rf"snapshots/({keys.SNAPSHOT_ID})\.json{keys.ENCRYPTED}")
_SEGMENT = re.compile(keys.SEGMENT)


class Contents(NamedTuple):
    """The objects in a session's folder, by their keys relative to it."""

    manifests: dict[str, list[str]]
    """By snapshot id, oldest first. A snapshot has one for each set of recipients."""
    segments: list[str]

    @classmethod
    def of(cls, found: Iterable[str]) -> Contents:
        contents = cls({}, [])
        for key in sorted(found):
            if _SEGMENT.fullmatch(key):
                contents.segments.append(key)
            elif (match := _MANIFEST.fullmatch(key)) and keys.has_real_date(match[1]):
                contents.manifests.setdefault(match[1], []).append(key)
        return contents

    @property
    def manifest_keys(self) -> list[str]:
        return [key for own in self.manifests.values() for key in own]


class StoredSession(NamedTuple):
    """One session in one archive."""

    archive: Archive
    user: str
    name: str
    version: str = ""
    """Set to read an old version of an object, in place of the current one."""

    @property
    def prefix(self) -> str:
        return keys.session_prefix(self.user, self.name)

    def contents(self, under: str = "") -> Contents:
        found = self.archive.storage.list(self.prefix + under)
        return Contents.of(key.removeprefix(self.prefix) for key in found)

    def manifests(self) -> dict[str, list[str]]:
        return self.contents("snapshots/").manifests

    def manifest_key(self, snapshot_id: str) -> str:
        """Return the key under which a manifest is written with this archive's recipients."""
        return keys.manifest_key(snapshot_id) + self.archive.cipher.suffix

    def read_any(self, manifest_keys: list[str]) -> Manifest:
        """Return a snapshot's manifest from the first of its keys that can be read."""
        return self.read_any_with_size(manifest_keys)[0]

    def read_any_with_size(self, manifest_keys: list[str]) -> tuple[Manifest, int]:
        own_suffix = ".json" + self.archive.cipher.suffix
        *others, last = sorted(manifest_keys, key=lambda key: not key.endswith(own_suffix))
        for key in others:
            with suppress(Damaged, KeyNeeded):
                return self.read_with_size(key)
        return self.read_with_size(last)

    def sound_manifests(self) -> Iterator[Manifest]:
        """Yield the manifests that can be read, oldest first."""
        for manifest_keys in self.manifests().values():
            with suppress(Damaged, KeyNeeded):
                yield self.read_any(manifest_keys)

    def read_manifest(self, key: str) -> Manifest:
        return self.read_with_size(key)[0]

    def read_with_size(self, key: str) -> tuple[Manifest, int]:
        try:
            manifest = manifests.decode(data := self._get("manifest", key))
            place = keys.name_of(manifest.user), keys.name_of(manifest.session_id)
            own_key = keys.manifest_key(manifest.id)
            if place != (self.user, self.name) or not key.startswith(own_key):
                raise ValueError("it describes another snapshot")
        except ValueError as error:
            raise self._damaged("manifest", key, f"cannot be used: {error}") from error
        if self.archive.is_local and manifest.event == checkpoints.EVENT:
            self._remember(manifest)
        return manifest, len(data)

    def _remember(self, checkpoint: Manifest) -> None:
        """Keep the few checkpoints that were last read from, since one may go meanwhile."""
        recent = self.archive.checkpoints_read.setdefault(self.prefix, deque(maxlen=8))
        if checkpoint.id not in [each.id for each in list(recent)[-2:]]:
            recent.append(checkpoint)

    def holder_of(self, snapshot_id: str) -> Manifest | None:
        """Return the snapshot that has replaced a checkpoint, which may itself be replaced."""
        found = self.manifests()
        if not (holder := checkpoints.holder_of(snapshot_id, found)):
            return None
        try:
            return self.read_any(found[holder])
        except Damaged:
            return self.holder_of(holder)

    def read(self, segment: Segment) -> bytes:
        return self.read_with_frame(segment)[0]

    def read_with_frame(self, segment: Segment) -> tuple[bytes, bytes]:
        """Return a segment's checked content, and the zstd frame that it came from."""
        try:
            return self._read_where_named(segment)
        except Damaged:
            content = self._read_from_holder(segment)
            if content is None:
                raise
            return content, compression.compress(content)

    def _read_from_holder(self, segment: Segment) -> bytes | None:
        """A checkpoint may be removed while it is being read. Its bytes are then in its holder."""
        for checkpoint in list(self.archive.checkpoints_read.get(self.prefix, ())):
            file = next((file for file in checkpoint.files if segment in file.segments), None)
            if not file or checkpoint.id in self.manifests():
                continue
            self._remember(checkpoint)
            holder = self.holder_of(checkpoint.id)
            grown = next((f for f in holder.files if f.path == file.path), None) if holder else None
            if grown:
                start = sum(each.size for each in file.segments[: file.segments.index(segment)])
                content = b"".join(self.read_range(grown, start, start + segment.size))
                return content if keys.digest([content]) == segment.digest else None
        return None

    def read_range(self, file: File, start: int, end: int) -> Iterator[bytes]:
        for segment in file.segments:
            if start < segment.size and end > 0:
                yield self.read(segment)[max(start, 0) : end]
            start, end = start - segment.size, end - segment.size

    def _read_where_named(self, segment: Segment) -> tuple[bytes, bytes]:
        try:
            frame = self._get("segment", segment.key)
            content = compression.decompress(frame, segment.size)
            if keys.digest([content]) != segment.digest:
                raise ValueError("its content does not match the hash in its name")
        except ValueError as error:
            raise self._damaged("segment", segment.key, f"is corrupt ({error})") from None
        return content, frame

    def segment_at(self, key: str) -> Segment:
        """Describe a segment that no manifest names."""
        try:
            frame = self._get("segment", key)
        except ValueError as error:
            raise self._damaged("segment", key, f"is corrupt ({error})") from None
        if not (size := compression.content_size(frame)):
            raise self._damaged("segment", key, "is corrupt (it is no zstd frame)")
        return Segment(key, size, len(frame))

    def read_backward(self, segments: list[Segment]) -> Iterator[bytes]:
        return map(self.read, reversed(segments))

    def put_segment(
        self, key: str, frame: bytes, tags: Mapping[str, str], *, may_be_there: bool = False
    ) -> None:
        storage, data = self.archive.storage, self.archive.cipher.encrypt(frame)
        if may_be_there:
            storage.put_if_absent(self.prefix + key, data, tags)
        else:
            storage.put(self.prefix + key, data, tags)

    def put_manifest(self, manifest: Manifest) -> None:
        data = self.archive.cipher.encrypt(manifests.encode(manifest))
        key = self.prefix + self.manifest_key(manifest.id)
        self.archive.storage.put(key, data, manifest.snapshot.tags)

    @property
    def deletion_key(self) -> str:
        """The key of the empty object that says that the session's owner deleted it."""
        return keys.deletions_prefix(self.user) + self.name

    def delete(self, key: str) -> None:
        self.archive.storage.delete(self.prefix + key)

    def _get(self, kind: str, key: str) -> bytes:
        try:
            storage, path = self.archive.storage, self.prefix + key
            data = storage.get_version(path, self.version) if self.version else storage.get(path)
        except NotFound:
            raise self._damaged(kind, key, "is missing") from None
        if len(data) > MAX_OBJECT_SIZE:
            raise ValueError("it is larger than any object can be")
        return self.archive.cipher.decrypt(self.prefix + key, data)

    def _damaged(self, kind: str, key: str, fault: str) -> Damaged:
        return Damaged(f"{kind} {self.prefix}{key} in {self.archive.name} {fault}")
