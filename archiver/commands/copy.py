"""`archiver copy`"""

import click

from archiver import api
from archiver.commands import options, output, push
from archiver.errors import ArchiverError
from archiver.format.archive import LOCAL
from archiver.settings import config


@click.command("copy", cls=output.Command)
@options.ref_argument("session")
@click.option("--from", "source", type=click.Choice([LOCAL]), default=LOCAL, help="The default.")
@click.option("--to", "target", metavar="NAME", required=True, help="A destination.")
def command(session: str, source: str, target: str) -> None:
    """Send one session to a destination, by name.

    It goes even if it is older than the destination, or was deleted or pruned there. `exclude` and
    `projects` still hold.
    """
    from archiver.transfer import destinations, queueing

    policy = config.valid_policy()
    destination = destinations.resolve(target, policy)
    if destination not in destinations.in_force(policy):
        raise ArchiverError(f"{destination.name} is no destination; see `archiver destination add`")
    with api.open_archive(source, warn=output.warn) as reader:
        stored = reader.session(session).newest.folder
    queueing.queue_by_name(stored, destination, policy)
    if not push.push_to([destination], policy):
        raise click.exceptions.Exit(1)
