"""Which session `latest` means. A date in the future comes from a wrong clock, and does not win."""

from datetime import UTC, datetime, timedelta

from archiver.errors import Damaged
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.reading import listing
from archiver.reading.listing import Filters, Listed, Warn

_USUAL_CLOCK_ERROR = timedelta(minutes=1)
_FEW = 8


def in_archive(archive: Archive, user: str, warn: Warn) -> tuple[str, str]:
    """Return when an archive's latest session was saved, and its REF; both empty if none."""
    now = (datetime.now(UTC) + _USUAL_CLOCK_ERROR).strftime("%Y-%m-%dT%H:%M:%S")
    filters, limit = Filters(user=user or None), 1
    while True:
        listed = listing.newest(archive, filters, limit, warn)
        if len(listed) < limit or keys.timestamp(listed[-1].entry.id) <= now:
            break
        limit *= _FEW
    for saved, item in sorted(((_saved(i, now), i) for i in listed), key=lambda p: p[0])[::-1]:
        if item.folder.manifests():
            return saved, f"{item.entry.user}/{item.entry.session}"

    users = [filters.user_name] if user else archive.users()  # the log is lost or stale
    found = (
        (saved if (saved := keys.timestamp(snapshot_id)) <= now else "0", f"{name}/{stored.name}")
        for name in users
        for stored, contents in archive.sessions(name).items()
        for snapshot_id in contents.manifests
    )
    return max(found, default=("", ""))


def _saved(item: Listed, now: str) -> str:
    saved = keys.timestamp(item.entry.id)
    if saved > now:  # each later id of that session is in the future too, but `created` is not
        try:
            saved = item.manifest().created
        except (Damaged, KeyNeeded):
            return "0"
    return saved if saved <= now else "0"
