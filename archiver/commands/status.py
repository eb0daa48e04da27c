"""`archiver status`"""

from collections import Counter
from typing import TYPE_CHECKING

import click
import msgspec

from archiver.commands import options, output
from archiver.reading.pages.labels import local_time
from archiver.system.text import byte_size, count, one_line

if TYPE_CHECKING:
    from archiver.upkeep.status import DestinationStatus, Status


@click.command("status", cls=output.Command)
@options.as_json
def command(as_json: bool) -> None:
    """Show what is saved, owed, held back and failing.

    Exits 1 when something needs mending, or failed and is still owed. It contacts no destination.
    """
    from archiver.upkeep.status import gather

    status = gather(output.warn)
    if as_json:
        output.as_json(msgspec.to_builtins(status))
    else:
        _tell(status)
    if not status.ok:
        raise click.exceptions.Exit(1)


def _tell(status: Status) -> None:
    kept = f"{count(status.snapshots, 'snapshot')} of {count(status.sessions, 'session')}"
    newest = f", the newest at {local_time(status.newest)}" if status.newest else ""
    output.say(
        f"Hook:   {', '.join(status.installed_in) or 'not registered; run `archiver install`'}"
    )
    output.say(f"User:   {status.user}")
    if status.environment_url:
        output.say(f"ARCHIVER_URL: {status.environment_url}")
    output.say(f"Store:  {status.home}: {kept}{newest}")
    output.say(
        f"  it takes {byte_size(status.store_bytes)}, and caches {byte_size(status.cache_bytes)}"
    )
    if status.excluded:
        output.say(f"  not being saved: {count(status.excluded, 'excluded session')}")
    for destination in status.destinations:
        _tell_of_destination(destination)
    for problem in status.problems:
        output.say(f"Problem: {one_line(problem)}")


def _tell_of_destination(destination: DestinationStatus) -> None:
    from archiver.transfer import queueing

    owed = f"{count(destination.owed, 'snapshot')} owed" if destination.owed else "nothing owed"
    output.say(f"Destination {destination.name} ({destination.url or 'not in force'}): {owed}")
    if held := Counter(destination.held_back):
        output.say(f"  held back {count(held.total(), 'session')}: {queueing.describe(held)}")
    if destination.error:
        since = local_time(destination.failing_since)
        output.say(f"  failing since {since}: {one_line(destination.error)}")
