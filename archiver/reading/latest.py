"""Which session `latest` means. A date in the future comes from a wrong clock, and does not win."""

from datetime import UTC, datetime, timedelta
from operator import itemgetter

from archiver.agents.rows import is_bookkeeping
from archiver.errors import Damaged
from archiver.format import keys
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents
from archiver.reading import listing
from archiver.reading.listing import Filters, Listed, Warn
from archiver.system.span import lines

_USUAL_CLOCK_ERROR = timedelta(minutes=1)
_FEW = 8


def in_archive(archive: Archive, filters: Filters, warn: Warn) -> tuple[str, str]:
    """Return when an archive's latest session was saved, and its REF; both empty if none."""
    now = (datetime.now(UTC) + _USUAL_CLOCK_ERROR).strftime("%Y-%m-%dT%H:%M:%S")
    limit, passed_over = 1, set[str]()
    while True:
        listed = listing.newest(archive, filters, limit, warn)
        is_all = len(listed) < limit
        if is_all or keys.timestamp(listed[-1].entry.id) <= now:
            dated = sorted(((_saved(item, now), item) for item in listed), key=itemgetter(0))
            for saved, item in reversed(dated):
                ref = f"{item.entry.user}/{item.entry.session}"
                if ref not in passed_over and _has_conversation(item.stored):
                    return saved, ref
                passed_over.add(ref)
        if is_all:
            break
        limit *= _FEW
    return ("", "") if filters.project else _without_log(archive, filters, now)


def _without_log(archive: Archive, filters: Filters, now: str) -> tuple[str, str]:
    found = []
    for user in archive.chosen_users(filters.user):
        for stored, contents in archive.sessions(user).items():
            for saved in map(keys.timestamp, contents.manifests):
                found.append((saved if saved <= now else "0", stored))
    for saved, stored in sorted(found, key=itemgetter(0), reverse=True):
        if _has_conversation(stored):
            return saved, f"{stored.user}/{stored.name}"
    return "", ""


def _has_conversation(stored: StoredSession) -> bool:
    """A session that was only opened and closed has none."""
    if not (manifests := stored.manifests()):
        return False
    try:
        manifest = stored.read_any(manifests[max(manifests)])
        if manifest.last_active:
            return True
        parse = agents.named(manifest.agent).rows
        every_line = lines(map(stored.read, manifest.transcript.segments))
        return not all(is_bookkeeping(parse(line)) for line in every_line if line.strip())
    except Damaged, KeyNeeded:
        return True  # whoever reads it is told


def _saved(item: Listed, now: str) -> str:
    saved = keys.timestamp(item.entry.id)
    if saved > now:  # each later id of that session is in the future too, but `created` is not
        try:
            saved = item.manifest().created
        except Damaged, KeyNeeded:
            return "0"
    return saved if saved <= now else "0"
