"""`archiver copy`"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click
import msgspec

from archiver.capture import spool
from archiver.commands import options, output
from archiver.errors import ArchiverError
from archiver.format.archive import LOCAL, Archive
from archiver.reading.listing import Filters
from archiver.reading.reader import Reader
from archiver.settings import config
from archiver.system.text import count
from archiver.transfer import destinations
from archiver.transfer.destinations import Destination

if TYPE_CHECKING:
    from archiver.upkeep.copying import CopyOutcome


@click.command("copy", cls=output.Command)
@options.ref_argument("session", required=False)
@click.option("--to", "target", metavar="local|NAME|URL", required=True, help="Where to.")
@options.target_options
@options.recipients
@click.option(
    "--remove-old",
    is_flag=True,
    help="When encrypting an archive again in place, remove what its earlier keys can read.",
)
@options.with_filters
@options.with_reader(default=LOCAL)
def command(
    reader: Reader,
    session: str | None,
    target: str,
    target_options: Any,
    recipients: tuple[str, ...],
    remove_old: bool,
    filters: Filters,
) -> None:
    """Copy sessions from one archive to another, and read back what is written.

    Run it again to go on after an interruption. A session that you name goes even if it was
    deleted or pruned there. From the local store, `exclude` and `projects` hold.
    """
    from archiver.upkeep import copying, rotation

    [source] = reader.archives
    destination = _destination(source, target, dict(target_options), recipients)
    is_in_place = _is_in_place(source, destination)
    if remove_old and (not is_in_place or session or filters.are_narrower_than_a_user):
        raise click.UsageError("--remove-old is for all of one place, or of one --user there")
    copy = copying.Copy(source, destination, filters)
    outcome = copy.run(reader.session(session).newest.stored if session else None)
    output.tell_if_confined(source)
    _tell(outcome, copy.target.name)
    if remove_old:
        users = source.chosen_users(filters.user)
        outcome.faults += rotation.remove_other_copies(copy.target, users)
        if not outcome.faults:
            output.say("Nothing is left under the earlier keys.")
    if outcome.copied and not destination:
        spool.start_worker()  # to index them
    output.fail_if_any(outcome.faults)


def _is_in_place(source: Archive, destination: Destination | None) -> bool:
    if source.place != (destination.place if destination else ""):
        return False
    if not destination or not destination.settings.recipients:
        raise ArchiverError("--from and --to are one place; to encrypt it again, give --recipient")
    return True


def _destination(
    source: Archive, target: str, plugin_options: dict[str, Any], recipients: tuple[str, ...]
) -> Destination | None:
    if target == LOCAL:
        if recipients or plugin_options:
            raise click.UsageError("the local store takes no --recipient or --to-option")
        return None
    destination = destinations.resolve(target, config.valid_policy())
    settings = destination.settings
    # What was encrypted stays so.
    chosen = [key.strip() for key in recipients] or settings.recipients or source.cipher.recipients
    changed = msgspec.structs.replace(
        settings, options=settings.options | plugin_options, recipients=chosen
    )
    return replace(destination, settings=changed)


def _tell(outcome: CopyOutcome, target: str) -> None:
    from archiver.transfer import queueing

    there = f"; {outcome.already_there:,} already there" if outcome.already_there else ""
    output.say(f"Copied {count(outcome.copied, 'session')} to {target}{there}.")
    if held := outcome.held:
        output.say(f"Held back {count(held.total(), 'session')}: {queueing.describe(held)}.")
    if not outcome.is_verified:
        output.warn(f"{target} does not let this identity read, so nothing was read back")
