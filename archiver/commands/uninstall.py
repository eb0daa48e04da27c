"""`archiver uninstall`"""

import os

import click

from archiver.agents import hook_file as registration
from archiver.commands import output
from archiver.commands.install import scope_option
from archiver.state import home


@click.command("uninstall", cls=output.Command)
@scope_option
def command(scope: str) -> None:
    """Take the hook out of Claude Code's settings. Snapshots stay."""
    path = registration.settings_path(os.getcwd() if scope == "project" else None)
    if registration.ClientSettings(path).unregister():
        output.say(f"The hook is removed from {path}. Your snapshots are still in {home.path()}.")
    else:
        output.say(f"The hook is not in {path}.")
