"""The `archiver` command group, and how every command starts and ends."""

import gc
import os
import signal
import sys
from importlib import import_module

import click

from archiver.commands import output
from archiver.errors import ArchiverError, describe
from archiver.state import home
from archiver.system import native, progress

COMMANDS = [
    "install",
    "uninstall",
    "destination",
    "hook",
    "save",
    "push",
    "copy",
    "status",
    "members",
    "sessions",
    "list",
    "get",
    "restore",
    "show",
    "search",
    "stats",
    "export",
    "mcp",
    "verify",
    "prune",
    "delete",
    "redact",
    "plugins",
]


class _Commands(click.Group):
    """Imports a command only to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"archiver.commands.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="archiver", message="archiver %(version)s")
def group() -> None:
    """Keep your coding agents' transcripts, and get them back.

    REF is [USER/]SESSION[@ID], a session's name, or `latest`. The start of an id is enough.
    """


def main() -> None:
    if "_ARCHIVER_COMPLETE" in os.environ:
        group.main(prog_name="archiver")
    gc.set_threshold(50_000)  # imports and rows make many objects, and few cycles
    progress.visible = native.is_terminal(2)
    native.prepare_terminal()
    native.share_heaps()
    try:
        code = _run()
        output.flush()
    except KeyboardInterrupt, click.Abort:
        code = 128 + signal.SIGINT
        if progress.visible:
            output.inform("")  # the prompt must not land on a bar
    except Exception as error:
        # After `| head`, the reader has what it wanted.
        code = 0 if native.is_broken_pipe(error) else _report(error)
    sys.stderr.flush()
    os._exit(code)  # calls that were abandoned must not hold up the exit


def _report(error: Exception) -> int:
    if not isinstance(error, ArchiverError | OSError):
        import traceback

        for line in traceback.format_exc().splitlines():
            home.log(line)
        error = ArchiverError(f"unexpected {describe(error)}; see {home.path('archiver.log')}")
    output.flush_quietly()
    output.warn(describe(error))
    return 1


def _run() -> int:
    """Run the group directly, since click's own entry point would exit 1 on a closed pipe."""
    try:
        with group.make_context("archiver", sys.argv[1:]) as context:
            group.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    return 0
