"""An archive: Format 1 over any storage."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from archiver.errors import Damaged, NotFound
from archiver.format import compression, keys, log
from archiver.format import manifest as manifests
from archiver.format.encryption import Cipher
from archiver.format.manifest import Manifest, Segment
from archiver.format.snapshot import Snapshot
from archiver.storage.contract import MAX_OBJECT_SIZE, Storage

LOCAL = "local"

_MANIFEST = re.compile(rf"snapshots/({keys.SNAPSHOT_ID})\.json{keys.ENCRYPTED}")
_SEGMENT = re.compile(keys.SEGMENT)


class Archive:
    def __init__(self, name: str, storage: Storage, cipher: Cipher | None = None) -> None:
        self.name = name
        self.storage = storage
        self.cipher = cipher or Cipher()

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL

    def users(self) -> list[str]:
        return sorted(filter(keys.is_name, self.storage.folders(keys.ROOT)))

    def session_names(self, user: str, prefix: str = "") -> list[str]:
        return sorted(
            filter(keys.is_name, self.storage.folders(keys.sessions_prefix(user) + prefix))
        )

    def session(self, user: str, name: str) -> "StoredSession":
        return StoredSession(self, user, name)

    def sessions(self, user: str) -> dict["StoredSession", "Contents"]:
        """Return all of a user's sessions, from one listing."""
        prefix = keys.sessions_prefix(user)
        by_name: dict[str, list[str]] = {}
        for key in self.storage.list(prefix):
            name, _, rest = key.removeprefix(prefix).partition("/")
            if keys.is_name(name):
                by_name.setdefault(name, []).append(rest)
        return {self.session(user, name): Contents.of(by_name[name]) for name in sorted(by_name)}

    def log_days(self, user: str) -> list[str]:
        days = self.storage.folders(keys.log_prefix(user))
        return [day for day in days if len(day) == 8 and day.isdigit()]

    def log_entries(self, user: str, since: str = "") -> list[log.Entry]:
        """Return a user's entries: all, or those whose ids sort after a day or a time."""
        prefix = keys.log_prefix(user)
        if since:
            found = self.storage.list_after(prefix, f"{prefix}{since[:8]}/{since}")
        else:
            found = self.storage.list(prefix)
        return [entry for entry in map(log.parse, found) if entry]

    def put_log_entry(self, snapshot: Snapshot, *, encrypted: bool = False) -> None:
        self.storage.put(log.key_of(snapshot, with_project=not encrypted), b"", {})


class Contents(NamedTuple):
    """The objects in a session's folder, by their keys relative to it."""

    manifests: dict[str, str]
    """By snapshot id, oldest first."""
    segments: list[str]

    @classmethod
    def of(cls, found: Iterable[str]) -> "Contents":
        found = sorted(found)
        return cls(
            {match[1]: key for key in found if (match := _MANIFEST.fullmatch(key))},
            [key for key in found if _SEGMENT.fullmatch(key)],
        )


class StoredSession(NamedTuple):
    """One session in one archive."""

    archive: Archive
    user: str
    name: str

    @property
    def prefix(self) -> str:
        return keys.session_prefix(self.user, self.name)

    def contents(self, under: str = "") -> Contents:
        found = self.archive.storage.list(self.prefix + under)
        return Contents.of(key.removeprefix(self.prefix) for key in found)

    def manifests(self) -> dict[str, str]:
        return self.contents("snapshots/").manifests

    def read_manifest(self, key: str) -> Manifest:
        try:
            manifest = manifests.decode(self._get("manifest", key))
            place = keys.name_of(manifest.user), keys.name_of(manifest.session_id)
            own_key = keys.manifest_key(manifest.id)
            if place != (self.user, self.name) or not key.startswith(own_key):
                raise ValueError("it describes another snapshot")
        except ValueError as error:
            raise self._damaged("manifest", key, f"cannot be used: {error}") from None
        return manifest

    def read(self, segment: Segment) -> bytes:
        return self.read_with_frame(segment)[0]

    def read_with_frame(self, segment: Segment) -> tuple[bytes, bytes]:
        """Return a segment's checked content, and the zstd frame that it came from."""
        try:
            frame = self._get("segment", segment.key)
            content = compression.decompress(frame, segment.size)
            if keys.digest([content]) != segment.digest:
                raise ValueError("its content does not match the hash in its name")
        except ValueError as error:
            raise self._damaged("segment", segment.key, f"is corrupt ({error})") from None
        return content, frame

    def put_segment(self, key: str, frame: bytes, tags: Mapping[str, str]) -> None:
        self.archive.storage.put(self.prefix + key, self.archive.cipher.encrypt(frame), tags)

    def put_manifest(self, manifest: Manifest) -> None:
        cipher = self.archive.cipher
        key = self.prefix + keys.manifest_key(manifest.id) + cipher.suffix
        data = cipher.encrypt(manifests.encode(manifest))
        self.archive.storage.put(key, data, manifest.snapshot.tags)

    def delete(self, key: str) -> None:
        self.archive.storage.delete(self.prefix + key)

    def _get(self, kind: str, key: str) -> bytes:
        try:
            data = self.archive.storage.get(self.prefix + key)
        except NotFound:
            raise self._damaged(kind, key, "is missing") from None
        if len(data) > MAX_OBJECT_SIZE:
            raise ValueError("it is larger than any object can be")
        return self.archive.cipher.decrypt(self.prefix + key, data)

    def _damaged(self, kind: str, key: str, fault: str) -> Damaged:
        return Damaged(f"{kind} {self.prefix}{key} in {self.archive.name} {fault}")
