"""Parts: the groups of sessions that share a file in each table.

A part's name ends in a hash of all that went into it. So the files' names alone say what is out of
date, and no state is kept anywhere.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archiver.format import keys, log
from archiver.reading.listing import Listed
from archiver.upkeep.export import tables

_VERSION = 1
_USUAL_BYTES = 32 << 20
_FILE = re.compile(
    rf"(?:{'|'.join(tables.COLUMNS)})/user=(?P<user>{keys.NAME})/month=[0-9-]{{7}}/"
    r"(?P<part>(?P<source>[0-9a-f]{8})-(?P<slot>[0-9]{8}-[0-9]+of[0-9]+)-[0-9a-f]{12})-[0-9]+\.parquet"
)


class Exported(NamedTuple):
    """A session in a part."""

    name: str
    first_id: str
    newest_id: str
    size: int
    forked_from: tuple[str, ...] = ()
    """The names of the sessions whose messages it may have copied."""


class ExportPart(NamedTuple):
    """Some of the sessions that one user first saved on one day."""

    user: str
    name: str
    sessions: list[Exported]

    @property
    def slot(self) -> str:
        """What stays the same when it is written again."""
        return self.name[9:-13]

    def key(self, table: str, number: int = 0) -> str:
        month = f"{self.slot[:4]}-{self.slot[4:6]}"
        return f"{table}/user={self.user}/month={month}/{self.name}-{number}.parquet"


class ExportFile(NamedTuple):
    """One of an export's files."""

    key: str
    part: str
    source: str
    slot: str


def files_among(found: Iterable[str]) -> list[ExportFile]:
    """Leave out whatever an export did not write."""
    matches = filter(None, map(_FILE.fullmatch, found))
    return [
        ExportFile(match[0], match["part"], match["source"], match["slot"]) for match in matches
    ]


def of_log(user: str, listed: list[Listed], source: str, rules: str) -> Iterator[ExportPart]:
    by_session: dict[str, list[log.LogEntry]] = {}
    for item in sorted(listed, key=lambda item: item.entry.id):
        by_session.setdefault(item.entry.session, []).append(item.entry)
    by_day: dict[str, list[list[log.LogEntry]]] = {}
    for entries in by_session.values():
        by_day.setdefault(entries[0].id[:8], []).append(entries)
    for day, sessions in by_day.items():
        # The count doubles, so that a day's sessions are seldom shared out afresh.
        count = 1 << (sum(each[-1].snapshot.size for each in sessions) // _USUAL_BYTES).bit_length()
        shares: dict[int, list[list[log.LogEntry]]] = {}
        for entries in sessions:
            shares.setdefault(int(keys.short_hash(entries[0].session), 16) % count, []).append(
                entries
            )
        for index, share in shares.items():
            state = [(entry.key, entry.rewrites) for entries in share for entry in entries]
            digest = keys.short_hash(_VERSION, rules, state, length=12)
            name = f"{source}-{day}-{index + 1}of{count}-{digest}"
            members = [
                Exported(e[0].session, e[0].id, e[-1].id, e[-1].snapshot.size) for e in share
            ]
            yield ExportPart(user, name, members)
