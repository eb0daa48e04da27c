"""`archiver install`"""

import os
from typing import Any
from urllib.parse import urlsplit

import click

from archiver.agents import hook_file as registration
from archiver.commands import destination as destination_command
from archiver.commands import options, output
from archiver.commands import save as save_command
from archiver.format import keys
from archiver.format.archive import LOCAL
from archiver.settings import config
from archiver.settings.environment import normal_url
from archiver.settings.schema import DestinationSettings

scope_option = click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    help="For all your projects (the default), or for the one in this folder.",
)


@click.command("install", cls=output.Command)
@click.argument("url", required=False)
@scope_option
@click.option(
    "--trigger", type=click.Choice(["auto", "manual"]), help="Save only at this kind of compaction."
)
@options.plugin_options
def command(url: str | None, scope: str, trigger: str | None, options: Any) -> None:
    """Register Claude Code's hook, and save existing sessions.

    With a URL, sessions also go there from now on. Older ones stay on this machine.
    """
    from archiver.capture.save import Saver

    project = os.getcwd() if scope == "project" else None
    settings = registration.ClientSettings(registration.settings_path(project))
    if project:
        registration.keep_out_of_git(project)
    known = config.destinations(config.valid_policy())
    if url:
        url = normal_url(url)
        name = next((name for name in known if known[name].url == url), None) or _new_name(
            url, known
        )
        destination = known.get(name) or DestinationSettings(
            url=url, projects=[] if project else None
        )
        if project and destination.projects is not None and project not in destination.projects:
            destination.projects.append(project)
        destination.options |= dict(options)
        destination_command.connect(name, destination)
    settings.register(trigger)
    output.say(f"The hook is registered in {settings.path}.")
    save_command.report(Saver(config.valid_policy()).sweep())


def _new_name(url: str, known: dict[str, DestinationSettings]) -> str:
    parts = urlsplit(url)
    name = keys.slug(parts.hostname or os.path.basename(parts.path)) or parts.scheme
    return f"{name}-{keys.short_hash(url, length=4)}" if name in known or name == LOCAL else name
