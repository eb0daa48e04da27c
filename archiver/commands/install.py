"""`archiver install`"""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import click

from archiver.agents import hook_file
from archiver.agents.contract import Agent
from archiver.capture import spool
from archiver.commands import destination as destination_command
from archiver.commands import options, output
from archiver.commands import save as save_command
from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.archive import LOCAL
from archiver.plugin_host import agents
from archiver.settings import config
from archiver.settings.environment import normal_url
from archiver.settings.schema import DestinationSettings

agent_option = options.agent("claude (the default), codex, gemini, a plugin's, or all.")
scope_option = click.option(
    "--scope",
    type=click.Choice(["user", "project"]),
    default="user",
    help="For all your projects (the default), or for the one in this folder.",
)


@click.command("install", cls=output.Command)
@click.argument("url", required=False)
@agent_option
@scope_option
@click.option(
    "--trigger", type=click.Choice(["auto", "manual"]), help="Save only at this kind of compaction."
)
@options.plugin_options
def command(
    url: str | None, agent: str | None, scope: str, trigger: str | None, options: Any
) -> None:
    """Register an agent's hook, and save existing sessions.

    With a URL, sessions also go there from now on. Older ones stay on this machine.
    """
    from archiver.capture.save import Saver

    project = os.getcwd() if scope == "project" else None
    chosen = agents.chosen(agent)
    files = [file for each in chosen if (file := each.hook_file(project))]
    for file in files:
        if project:
            hook_file.keep_out_of_git(project, file.path)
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
    for file in files:
        file.register(trigger)
        output.say(f"The hook is registered in {file.path}.")
    for each in chosen:
        if not (registered := each.hook_file(project)):
            output.say(f"{each.name} has no hook; `archiver save` saves its sessions.")
        elif step := registered.next_step():
            output.say(f"One more step: {step}.")
    for other in [] if agent else filter(_is_used_but_not_saved, agents.others()):
        output.say(f"To save {other.name} too, run `archiver install --agent {other.name}`.")
    outcome = Saver(config.valid_policy()).sweep(chosen)
    if outcome.steps:
        spool.start_worker()  # to build the index
    save_command.report(outcome)


def _is_used_but_not_saved(agent: Agent) -> bool:
    with suppress(ArchiverError, OSError):
        return not save_command.is_wanted(agent) and any(agent.transcripts(lambda error: None))
    return False


def _new_name(url: str, known: dict[str, DestinationSettings]) -> str:
    parts = urlsplit(url)
    name = keys.slug(parts.hostname or os.path.basename(parts.path)) or parts.scheme
    return f"{name}-{keys.short_hash(url, length=4)}" if name in known or name == LOCAL else name
