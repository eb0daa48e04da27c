"""`archiver prune`"""

import time
from typing import TYPE_CHECKING

import click

from archiver.commands import options, output
from archiver.format import checkpoints, keys
from archiver.format.archive import LOCAL, Archive
from archiver.reading import room
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader
from archiver.system import times
from archiver.system.text import byte_size, count, one_line

if TYPE_CHECKING:
    from archiver.upkeep.removal import Removal


@click.command("prune", cls=output.Command)
@click.option(
    "--older-than",
    metavar="AGE",
    type=options.Parsed(times.duration),
    required=True,
    help="Such as 90d.",
)
@options.user
@options.yes
@options.with_reader(default=LOCAL)
def command(reader: Reader, older_than: float, user: str | None, yes: bool) -> None:
    """Remove the sessions whose newest snapshot is old.

    A session that a destination is still owed stays.
    """
    from archiver.upkeep import removal

    [archive] = reader.archives
    old, owed = removal.older_than(archive, time.time_ns() - int(older_than * 10**9), user)
    if owed:
        output.inform(f"Keeping {count(owed, 'old session')} that a destination is still owed.")
    if old:
        remove(archive, old, yes=yes, deleting=False)
    else:
        output.say("There is nothing to prune.")


def remove(archive: Archive, sessions: list[Removal], *, yes: bool, deleting: bool) -> None:
    """Show what would go, ask, and remove it."""
    from archiver.upkeep import removal

    _show(archive, sessions)
    for_good = ", for good" if archive.is_local else ""
    output.confirm(
        f"Remove {count(len(sessions), 'session')} from {archive.name}{for_good}?", yes=yes
    )
    removed = removal.remove(archive, sessions, deleting=deleting)
    output.say(f"Removed {count(removed, 'session')} from {archive.name}.")
    if not archive.is_local:
        from archiver.upkeep import old_versions

        if kept := old_versions.what_remains(archive, [each.stored for each in sessions]):
            output.warn(kept)


def _show(archive: Archive, sessions: list[Removal]) -> None:
    def measure(each: Removal) -> room.Room:
        return room.of_session(each.stored, each.contents.manifest_keys)

    remaining = _other_copies(sessions) if archive.is_local else [""] * len(sessions)
    rooms = list(archive.map(measure, sessions))
    rows = list(map(_row, sessions, rooms, remaining, strict=True))
    headers = ["session", "title", "snapshots", "size", "newest", ""]
    numbers, optional = ["snapshots", "size"], ["snapshots", "newest"]
    output.say(output.table(rows, headers, numbers=numbers, optional=optional))
    if total := sum(each.size for each in rooms):
        output.say(f"That frees {byte_size(total)}.")


def _row(session: Removal, used: room.Room, what_remains: str) -> list[object]:
    return [
        f"{session.stored.user}/{session.stored.name}",
        one_line(used.newest.title or "", 40) if used.newest else "",
        len(checkpoints.unheld(session.contents.manifests)),
        byte_size(used.size) if used.newest else "",
        local_time(keys.timestamp(session.newest)),
        what_remains,
    ]


def _other_copies(sessions: list[Removal]) -> list[str]:
    from archiver.transfer import confirming

    asked = {each.stored: list(each.contents.manifests) for each in sessions}
    return [answer.text for answer in confirming.ask_everywhere(asked, output.warn)]
