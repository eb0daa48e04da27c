"""`archiver delete`"""

import click

from archiver.commands import options, output, prune
from archiver.format.archive import LOCAL
from archiver.reading.reader import Reader


@click.command("delete", cls=output.Command)
@options.ref_argument("session")
@options.yes
@options.with_reader(default=LOCAL)
def command(reader: Reader, session: str, yes: bool) -> None:
    """Remove one session from one place.

    Once deleted locally, it is not saved again unless it is compacted again.
    """
    from archiver.upkeep import removal

    [archive] = reader.archives
    name = reader.session(session).ref if session == "latest" else session
    prune.remove(archive, removal.named(archive, name), yes=yes, deleting=True)
