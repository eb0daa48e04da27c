"""After an archive has been encrypted again in place: removing what its earlier keys can read."""

from collections.abc import Iterator

from archiver.errors import AccessDenied, describe
from archiver.format import checkpoints, keys, log
from archiver.format.archive import Archive
from archiver.format.stored_session import Contents, StoredSession
from archiver.upkeep import old_versions


def remove_other_copies(archive: Archive, users: list[str]) -> Iterator[str]:
    """Remove each object that is not encrypted to the archive's recipients. Yield what stays.

    A session is left whole unless all its snapshots are there under those recipients.
    """
    for user in users:
        entries: dict[str, list[log.LogEntry]] = {}
        for entry in archive.log_entries(user):
            entries.setdefault(entry.session, []).append(entry)
        sessions = [(s, c, entries.get(s.name, [])) for s, c in archive.sessions(user).items()]
        outcomes = archive.map(lambda each: _clear(*each), sessions)
        unfinished = {each[0] for each, done in zip(sessions, outcomes, strict=True) if not done}
        for stored in sorted(unfinished, key=lambda stored: stored.name):
            yield f"{stored.prefix} has a snapshot under only the earlier keys; run this again"
        yield from _remove_versions(archive, user, unfinished)
        archive.mark_backdated(user)


def _clear(stored: StoredSession, contents: Contents, entries: list[log.LogEntry]) -> bool:
    """Tell whether only objects under the new recipients are left."""

    def under_earlier_keys(found: list[str]) -> list[str]:
        return [key for key in found if not key.endswith(stored.archive.cipher.suffix)]

    renewed = {i for i, own in contents.manifests.items() if stored.manifest_key(i) in own}
    if not renewed.issuperset(checkpoints.unheld(contents.manifests)):
        return False
    _renew_log(stored.archive, entries, renewed)
    for key in under_earlier_keys(contents.manifest_keys):
        stored.delete(key)
    segments = under_earlier_keys(contents.segments)
    # A machine that has the earlier keys may just have committed a snapshot on those segments.
    if segments and under_earlier_keys(stored.contents("snapshots/").manifest_keys):
        return False
    for key in segments:
        stored.delete(key)
    return True


def _renew_log(archive: Archive, entries: list[log.LogEntry], renewed: set[str]) -> None:
    """Keep one entry for each renewed snapshot. A complete one would show its project."""
    without_project = {entry.id for entry in entries if not entry.complete}
    for entry in entries:
        if entry.id in renewed and entry.id not in without_project:
            archive.put_log_entry(entry.snapshot, encrypted=True)
        if entry.id not in renewed or entry.complete:
            archive.storage.delete(entry.key)


def _remove_versions(archive: Archive, user: str, spared: set[StoredSession]) -> Iterator[str]:
    try:
        found = old_versions.by_session(archive, keys.sessions_prefix(user))
    except AccessDenied as error:
        yield f"old versions of {user}'s sessions may remain: {describe(error)}"
        return
    for stored in found.keys() - spared:
        for key, version in found[stored]:
            if not key.endswith(archive.cipher.suffix):
                try:
                    archive.storage.delete_version(stored.prefix + key, version)
                except AccessDenied as error:
                    yield f"version {version} of {stored.prefix}{key} stays: {describe(error)}"
