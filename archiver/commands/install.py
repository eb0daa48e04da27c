"""`archiver install`"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import click

from archiver.agents import hook_file
from archiver.agents.contract import Agent
from archiver.agents.hook_file import HookFile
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
from archiver.settings.policy import Policy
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
@options.own_name
@options.recipients
@options.identity
@options.plugin_options
def command(
    url: str | None,
    agent: str | None,
    scope: str,
    trigger: str | None,
    user: str | None,
    recipients: tuple[str, ...],
    identity: tuple[str, ...],
    options: Any,
) -> None:
    """Register an agent's hook, and save existing sessions.

    With a URL, sessions also go there from now on. Older ones stay on this machine.
    """
    from archiver.capture.save import Saver

    if not url and (recipients or identity):
        raise click.UsageError("--recipient and --identity need the URL that they are for")
    project = os.getcwd() if scope == "project" else None
    files = _hook_files(agent, project)
    if url:
        name, destination = _destination_at(normal_url(url), project)
        destination_command.amend(destination, options, recipients, identity)
        destination_command.connect(name, destination, user, must_write=True)
    else:
        _join_system_destinations(user)
    for each, file in files.items():
        _register(each, file, trigger)
    if not agent:
        _suggest_other_agents()
    policy = config.valid_policy()
    _tell_of_surroundings(files, policy)
    outcome = Saver(policy).sweep(files)
    if outcome.steps:
        spool.start_worker()  # to build the index
    save_command.report(outcome)


def _hook_files(agent: str | None, project: str | None) -> dict[Agent, HookFile | None]:
    """Read them all first, so that one which cannot be used stops the command with no change."""
    files = {each: each.hook_file(project) for each in agents.chosen(agent)}
    if project:
        for file in filter(None, files.values()):
            hook_file.keep_out_of_git(project, file.path)
    return files


def _suggest_other_agents() -> None:
    for other in filter(_is_used_but_not_saved, agents.others()):
        output.say(f"To save {other.name} too, run `archiver install --agent {other.name}`.")


def _tell_of_surroundings(installed: Iterable[Agent], policy: Policy) -> None:
    from archiver.upkeep import obstacles

    if given := policy.environment_url():
        output.say(
            f"ARCHIVER_URL is set, so a hook that has it also sends to {given.storable_url}."
        )
    for obstacle in [*obstacles.to_hooks(installed), *obstacles.to_uploads(policy)]:
        output.warn(obstacle)


def _destination_at(url: str, project: str | None) -> tuple[str, DestinationSettings]:
    known = config.destinations(config.valid_policy())
    name = next((name for name in known if known[name].url == url), None) or _new_name(url, known)
    destination = known.get(name) or DestinationSettings(url=url, projects=[] if project else None)
    if project and destination.projects is not None and project not in destination.projects:
        destination.projects.append(project)
    return name, destination


def _join_system_destinations(user: str | None) -> None:
    if user:
        config.set_user(user)
    policy = config.valid_policy()
    for name in config.system_destinations(policy):
        destination = config.destinations(policy)[name]
        destination_command.connect(name, destination, user, must_write=not destination.read_only)


def _register(agent: Agent, file: HookFile | None, trigger: str | None) -> None:
    if not file:
        output.say(f"{agent.name} has no hook; `archiver save` saves its sessions.")
        return
    if managed := next((each for each in agent.managed_hook_files() if each.is_registered), None):
        file.unregister()  # or each compaction would be saved twice
        output.say(f"The hook is already registered for this machine, in {managed.path}.")
        return
    file.register(trigger)
    output.say(f"The hook is registered in {file.path}.")
    if step := file.next_step():
        output.say(f"One more step: {step}.")


def _is_used_but_not_saved(agent: Agent) -> bool:
    with suppress(ArchiverError, OSError):
        return not save_command.is_wanted(agent) and any(agent.transcripts(lambda error: None))
    return False


def _new_name(url: str, known: dict[str, DestinationSettings]) -> str:
    parts = urlsplit(url)
    name = keys.slug(parts.hostname or os.path.basename(parts.path)) or parts.scheme
    return f"{name}-{keys.short_hash(url, length=4)}" if name in known or name == LOCAL else name
