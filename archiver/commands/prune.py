"""`archiver prune`"""

import time
from typing import TYPE_CHECKING

import click

from archiver.commands import options, output
from archiver.format import keys
from archiver.format.archive import LOCAL, Archive
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader
from archiver.system.text import count

if TYPE_CHECKING:
    from archiver.upkeep.removal import Removal


@click.command("prune", cls=output.Command)
@click.option(
    "--older-than", metavar="AGE", type=options.duration, required=True, help="Such as 90d."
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
        output.note(f"Keeping {count(owed, 'old session')} that a destination is still owed.")
    if old:
        remove(archive, old, yes=yes, deleting=False)
    else:
        output.say("There is nothing to prune.")


def remove(archive: Archive, sessions: "list[Removal]", *, yes: bool, deleting: bool) -> None:
    """Show what would go, ask, and remove it."""
    from archiver.upkeep import removal

    def copies(doomed: "Removal") -> str:
        return "uploaded" if removal.has_safe_copy(doomed) else "the only copy"

    rows = [
        (
            f"{doomed.folder.user}/{doomed.folder.name}",
            len(doomed.contents.manifests),
            local_time(keys.timestamp(doomed.newest)),
            copies(doomed) if archive.is_local else "",
        )
        for doomed in sessions
    ]
    output.say(output.table(rows, ["session", "snapshots", "newest", ""], numbers=["snapshots"]))
    output.confirm(
        f"Remove {count(len(sessions), 'session')} from {archive.name}, for good?", yes=yes
    )
    removed = removal.remove(archive, sessions, deleting=deleting)
    output.say(f"Removed {count(removed, 'session')} from {archive.name}.")
