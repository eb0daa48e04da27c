"""`archiver delete`"""

import click

from archiver.commands import options, output, prune
from archiver.format import keys
from archiver.format.archive import LOCAL
from archiver.reading.reader import Reader
from archiver.settings.policy import Policy


@click.command("delete", cls=output.Command)
@options.ref_argument("session")
@options.yes
@options.with_reader(default=LOCAL)
def command(reader: Reader, session: str, yes: bool) -> None:
    """Remove one session from one place.

    Once deleted locally, it is not saved again unless it is compacted again. Once you delete your
    own session from a destination, only `archiver copy` sends it there again.
    """
    from archiver.upkeep import removal

    [archive] = reader.archives
    name = reader.session(session).ref if session == "latest" else session
    [found] = removal.named(archive, name)
    prune.remove(archive, [found], yes=yes, deleting=True)
    if not archive.is_local and not removal.is_own(found.stored, keys.name_of(Policy().user)):
        output.inform("If its owner goes on with it, their machine sends it again.")
