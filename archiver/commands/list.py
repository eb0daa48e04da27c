"""`archiver list`"""

import click
import msgspec

from archiver.commands import options, output
from archiver.format.snapshot import Snapshot
from archiver.reading.listing import Filters
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader
from archiver.system import paths
from archiver.system.text import byte_size, one_line

_HEADERS = [
    "session",
    "snapshot",
    "saved",
    "trigger",
    "tokens",
    "usage",
    "size",
    "project",
    "title",
]


@click.command("list", cls=output.Command)
@options.ref_argument("session", required=False)
@options.with_filters
@options.limit(50)
@options.as_json
@options.with_reader()
def command(
    reader: Reader, session: str | None, filters: Filters, limit: int, as_json: bool
) -> None:
    """List snapshots, newest first: all, or those of SESSION."""
    listed = reader.listed(filters, session, limit)
    snapshots = [item.entry.snapshot for item in listed]
    if as_json:
        output.as_json(msgspec.to_builtins(snapshots))
    elif snapshots:
        output.say(_table(snapshots, reader.titles(listed), of_one_session=bool(session)))
    else:
        output.inform(
            "No snapshots match." if filters else "No snapshots yet; `archiver save` makes some."
        )
    options.fail_if_refused(reader)


def _table(snapshots: list[Snapshot], titles: list[str | None], *, of_one_session: bool) -> str:
    several_users = len({snapshot.user for snapshot in snapshots}) > 1
    rows = [_row(*each, several_users) for each in zip(snapshots, titles, strict=True)]
    if of_one_session:
        headers, optional = _HEADERS, ["project", "title", "session", "size"]
    else:  # ids matter only for choosing among one session's snapshots
        rows = [[session, *rest] for session, _, *rest in rows]
        headers = [header for header in _HEADERS if header != "snapshot"]
        optional = ["size", "project", "tokens", "usage"]
    return output.table(rows, headers, numbers=["tokens", "usage", "size"], optional=optional)


def _row(snapshot: Snapshot, title: str | None, with_user: bool) -> list[str | None]:
    user, session = snapshot.names_in_keys
    tokens, percent = snapshot.token_count, snapshot.usage_percent
    return [
        f"{user}/{session}" if with_user else session,
        snapshot.id,
        local_time(snapshot.created),
        snapshot.trigger or snapshot.event,
        None if tokens is None else f"{tokens:,}",
        None if percent is None else f"{percent}%",
        byte_size(snapshot.size),
        one_line(paths.last_name(snapshot.project or ""), 24),
        one_line(title or "", 48),
    ]
