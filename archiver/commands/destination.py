"""`archiver destination`"""

import os
from typing import Any

import click

from archiver.commands import options, output
from archiver.errors import ArchiverError
from archiver.settings import config
from archiver.settings.environment import normal_url
from archiver.settings.schema import DestinationSettings
from archiver.state import decisions
from archiver.system import shells
from archiver.system.text import count, without_credentials
from archiver.transfer import queues


@click.group("destination", cls=output.Group)
def command() -> None:
    """Add, remove or list the places that snapshots are copied to."""


@command.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--projects", metavar="PATTERN", multiple=True, help="Only these projects. May be repeated."
)
@options.plugin_options
@options.own_name
@options.recipients
@click.option("--remove-recipient", metavar="KEY", multiple=True, help="Stop encrypting to it.")
@options.identity
def add(
    name: str,
    url: str,
    projects: tuple[str, ...],
    options: Any,
    user: str | None,
    recipients: tuple[str, ...],
    remove_recipient: tuple[str, ...],
    identity: tuple[str, ...],
) -> None:
    """Try a destination, and send it new snapshots from now on.

    Adding it again tries it again, and changes only what you give.
    """
    policy = config.valid_policy()
    destination = config.destinations(policy).get(name) or DestinationSettings(url=normal_url(url))
    if destination.url != normal_url(url):
        raise ArchiverError(
            f"{name!r} is {without_credentials(destination.url)}; remove it, or use another name"
        )
    destination.projects = [_absolute(pattern) for pattern in projects] or destination.projects
    amend(destination, options, recipients, identity)
    imposed = config.system_destinations(policy).get(name)
    for key in map(str.strip, remove_recipient):
        if key not in destination.recipients or (imposed and key in imposed.recipients):
            raise ArchiverError(f"that key is not among the recipients that you gave {name!r}")
        if destination.recipients == [key]:
            raise ArchiverError("that is its last recipient; add another with --recipient")
        destination.recipients.remove(key)
    connect(name, destination, user, must_write=False)


def amend(
    destination: DestinationSettings,
    options: Any,
    recipients: tuple[str, ...],
    identity: tuple[str, ...],
) -> None:
    """Add to a destination's settings, and take nothing away."""
    destination.options |= dict(options)
    destination.recipients = [
        *dict.fromkeys([*destination.recipients, *map(str.strip, recipients)])
    ]
    destination.identity = [*dict.fromkeys([*destination.identity, *map(_absolute, identity)])]


def connect(
    name: str, destination: DestinationSettings, user: str | None, *, must_write: bool
) -> None:
    from archiver.transfer import connecting

    connecting.connect(name, destination, user, output.warn, must_write=must_write)
    where = f"{without_credentials(destination.url)} (destination {name!r})"
    if destination.read_only:
        output.say(f"Your credentials may only read {where}, so nothing is sent there.")
        return
    output.say(f"New snapshots go to {where}. `archiver push --all` sends the older ones.")
    if destination.recipients:
        output.say(f"They are encrypted to {count(len(destination.recipients), 'recipient')}.")
    if destination.projects is not None and destination.projects != ["*"]:
        widen = shells.of_user().join(
            ["destination", "add", name, without_credentials(destination.url)]
        )
        output.say(
            f"It gets only the sessions of {', '.join(destination.projects) or 'no project'}. "
            f"To send all projects, run: archiver {widen} --projects '*'"
        )
    if destination.write_only:
        output.say("Your credentials may only put objects there, so `search` and `get` skip it.")


def _absolute(path: str) -> str:
    return path if path.startswith(("~", "*")) else os.path.abspath(path)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Stop sending to a destination. What is there stays there."""
    from archiver.reading.index import database

    known = config.destinations(config.valid_policy())
    # `status` also names ARCHIVER_URL's queues, and those whose destination was edited away.
    own = [queue for queue in queues.every() if name in (queue.id, queue.addressee().name)]
    if name in known:
        config.remove_destination(name)
    elif not own:
        raise ArchiverError(
            f"no destination is named {name!r}; there is: {', '.join(known) or 'none'}"
        )
    owed = sum(queue.count() for queue in own)
    in_use = {entry["place"] for entry in config.valid_policy().destinations.values()}
    for queue in own:
        if (place := queue.addressee().place) and place not in in_use:
            decisions.forget_place(place)
        queue.discard()
    database.discard(name)
    unsent = f" It never got {count(owed, 'snapshot')}, still kept here." if owed else ""
    output.say(f"Removed {name!r}.{unsent}")


@command.command("list")
def list_() -> None:
    """List the destinations."""
    rows = [
        (
            name,
            without_credentials(d.url),
            "all" if d.projects is None else ", ".join(d.projects),
            _traits(d),
        )
        for name, d in config.destinations(config.valid_policy()).items()
    ]
    if rows:
        output.say(output.table(rows, ["name", "url", "projects", "traits"]))
    else:
        output.inform("There are no destinations, so snapshots stay on this machine.")


def _traits(destination: DestinationSettings) -> str:
    traits = {
        "masked": destination.mask_secrets,
        "encrypted": destination.recipients,
        "write-only": destination.write_only,
        "read-only": destination.read_only,
    }
    return ", ".join(trait for trait, applies in traits.items() if applies)
