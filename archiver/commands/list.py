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
        several_users = len({snapshot.user for snapshot in snapshots}) > 1
        rows = [
            _row(s, title, several_users)
            for s, title in zip(snapshots, reader.titles(listed), strict=True)
        ]
        if not session:  # ids matter only for choosing among one session's snapshots
            rows = [[row[0], *row[2:]] for row in rows]
        headers = [header for header in _HEADERS if session or header != "snapshot"]
        numbers, optional = ["tokens", "usage", "size"], ["size", "project", "tokens", "usage"]
        if session:
            optional = ["project", "title", "session", "size"]
        output.say(output.table(rows, headers, numbers=numbers, optional=optional))
    else:
        output.inform(
            "No snapshots match." if filters else "No snapshots yet; `archiver save` makes some."
        )
    options.fail_if_refused(reader)


def _row(snapshot: Snapshot, title: str | None, with_user: bool) -> list[str | None]:
    user, _, session = snapshot.ref.partition("@")[0].partition("/")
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
