"""`archiver mcp`"""

import os

import click

from archiver import api
from archiver.commands import options, output
from archiver.format.archive import LOCAL
from archiver.plugin_host import installing


@click.command("mcp")
@click.option(
    "--project",
    metavar="PATH",
    help="A path, a pattern or part of a path, in place of this project. '*' is all.",
)
@click.option("--no-mask", is_flag=True, help="Give the model secrets too.")
@options.source("the local store", LOCAL)
def command(
    project: str | None,
    no_mask: bool,
    source: str,
    options: tuple[tuple[str, object], ...],
    identity: tuple[str, ...],
) -> None:
    """Serve sessions, search and read to a model, over MCP on stdin and stdout.

    By default it serves only this project's local sessions, masked.
    """
    installing.require_extra("mcp", "mcp")
    from archiver import mcp_server

    scope = mcp_server.scope_of(project, os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd())
    reader = api.open_archive(source, options=dict(options), identity=identity, warn=output.warn)
    with reader:
        mcp_server.serve(reader, scope, mask=not no_mask)
