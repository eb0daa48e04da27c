"""`archiver uninstall`"""

import os

import click

from archiver.commands import output
from archiver.commands.install import agent_option, scope_option
from archiver.plugin_host import agents
from archiver.state import home


@click.command("uninstall", cls=output.Command)
@agent_option
@scope_option
def command(agent: str | None, scope: str) -> None:
    """Take the hook out of an agent's settings. Snapshots stay."""
    project = os.getcwd() if scope == "project" else None
    for file in filter(None, [each.hook_file(project) for each in agents.chosen(agent)]):
        if file.unregister():
            stays = f"Your snapshots are still in {home.path()}."
            output.say(f"The hook is removed from {file.path}. {stays}")
        else:
            output.say(f"The hook is not in {file.path}.")
