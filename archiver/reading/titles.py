"""Finding a session by the name that it was given."""

import unicodedata

from archiver.errors import Damaged
from archiver.format.archive import Archive
from archiver.format.encryption import KeyNeeded
from archiver.reading import listing
from archiver.reading.listing import Filters, Listed

RECENT_SNAPSHOTS = 1000
"""How far back a destination is searched. Each session there costs a request."""


def sessions_named(archive: Archive, name: str) -> list[str]:
    """Return the REF of each session whose newest title is this name, in any letter case."""
    limit = 0 if archive.is_local else RECENT_SNAPSHOTS
    oldest_first = reversed(listing.newest(archive, Filters(), limit, lambda warning: None))
    newest = {f"{item.entry.user}/{item.entry.session}": item for item in oldest_first}
    titles = archive.map(_title, newest.values())
    return [ref for ref, title in zip(newest, titles, strict=True) if title == _plain(name)]


def _title(item: Listed) -> str | None:
    try:
        return _plain(item.manifest().title or "")
    except Damaged, KeyNeeded:
        return None


def _plain(title: str) -> str:
    return unicodedata.normalize("NFC", " ".join(title.split())).casefold()
