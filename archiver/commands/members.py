"""`archiver members`"""

import click
import msgspec

from archiver.commands import options, output
from archiver.errors import ArchiverError
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader


@click.command("members", cls=output.Command)
@options.as_json
@options.with_reader()
def command(reader: Reader, as_json: bool) -> None:
    """List who has joined a destination, with their last upload. The longest silent come first."""
    from archiver.transfer import membership

    places = [archive for archive in reader.archives if not archive.is_local]
    if len(places) != 1:
        raise ArchiverError("name one destination or URL with --from")
    found = membership.members(places[0])
    output.tell_if_confined(places[0])
    if as_json:
        output.as_json(msgspec.to_builtins(found))
    else:
        rows = [
            (each.user, each.machines, local_time(each.last_upload) or "never") for each in found
        ]
        output.say(output.table(rows, ["user", "machines", "last upload"], numbers=["machines"]))
