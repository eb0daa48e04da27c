"""The versions that a bucket keeps of objects that were deleted or replaced."""

from collections.abc import Iterable

from archiver.errors import AccessDenied, Damaged, NotFound, describe
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.stored_session import Contents, StoredSession
from archiver.transfer.masking.session import Piece, SessionMasker

type Version = tuple[str, str]
"""A key relative to its session's folder, and the version's id."""


def by_session(archive: Archive, prefix: str) -> dict[StoredSession, list[Version]]:
    found: dict[StoredSession, list[Version]] = {}
    for key, version in archive.storage.old_versions(prefix):
        match key.split("/", 4):
            case [_, user, "sessions", name, rest] if keys.is_name(user) and keys.is_name(name):
                found.setdefault(archive.session(user, name), []).append((rest, version))
    return found


def what_remains(archive: Archive, removed: list[StoredSession]) -> str | None:
    """Say if a bucket still has the data of sessions that were just removed from it."""
    try:
        is_kept = any(any(archive.storage.old_versions(stored.prefix)) for stored in removed[:3])
    except AccessDenied:
        return f"{archive.name} may keep the data as old versions, which this identity may not list"
    if not is_kept:
        return None
    return (
        f"{archive.name} keeps the data as old versions until its own rules expire them; "
        "`archiver redact` takes a secret out of those too"
    )


class OldVersions:
    """Those of one session, and which of them hold something that must go."""

    def __init__(self, stored: StoredSession, versions: list[Version] | None) -> None:
        """`versions` is None if they may not be listed."""
        self._stored, self._versions = stored, versions
        self._is_stale: dict[Version, bool] = {}
        self.unchecked: list[str] = []

    @property
    def stale(self) -> list[Version]:
        return [version for version, is_stale in self._is_stale.items() if is_stale]

    def examine(self, masker: SessionMasker, stale_keys: Iterable[str]) -> None:
        known_stale = set(stale_keys)
        for key, version in self._versions or ():
            if (key, version) not in self._is_stale:
                is_stale = key in known_stale or self._holds_a_secret(masker, key, version)
                self._is_stale[key, version] = is_stale

    def remove_stale(self, masker: SessionMasker, stale_keys: set[str]) -> list[str]:
        """Remove them, with those that the redaction has just made. Return what remains."""
        if self._versions is None:
            return []
        storage, prefix = self._stored.archive.storage, self._stored.prefix
        self._versions = [(key.removeprefix(prefix), v) for key, v in storage.old_versions(prefix)]
        self.examine(masker, stale_keys)
        remaining, stale = [], self.stale
        for key, version in stale:
            try:
                storage.delete_version(prefix + key, version)
            except AccessDenied as error:
                remaining.append(f"version {version} of {prefix}{key} stays: {describe(error)}")
        if stale and not remaining:  # GCS keeps even a deleted version for a while
            kept = {key.removeprefix(prefix) for key, _ in storage.old_versions(prefix)}
            remaining = [f"{prefix}{key} is kept as a deleted object" for key in kept & stale_keys]
        return remaining

    def _holds_a_secret(self, masker: SessionMasker, key: str, version: str) -> bool:
        stored, contents = self._stored._replace(version=version), Contents.of([key])
        try:
            if contents.manifests:
                manifest = stored.read_manifest(key)
                return masker.mask_manifest(manifest) != manifest
            if contents.segments:
                return (
                    masker.mask(Piece(None, stored.segment_at(key), None), stored.read).secrets > 0
                )
        except (AccessDenied, Damaged, KeyNeeded, NotFound) as error:
            self.unchecked.append(f"version {version} of {stored.prefix}{key}: {describe(error)}")
        return False
