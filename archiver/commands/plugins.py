"""`archiver plugins`"""

from pathlib import Path
from typing import Any

import click

from archiver.commands import options, output
from archiver.plugin_host.guard import GuardedStorage
from archiver.settings.environment import normal_url
from archiver.settings.schema import DestinationSettings
from archiver.state import problems
from archiver.system import shells
from archiver.system.text import one_line, without_credentials


@click.group("plugins", cls=output.Group, invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """List, install, write and check plugins."""
    if not context.invoked_subcommand:
        context.invoke(list_)


@command.command("list")
def list_() -> None:
    """List the plugins, and what is wrong with any. This is the default."""
    from archiver.plugin_host import registry

    output.stdout()
    plugins = registry.load().plugins
    rows = [
        (p.name, p.version, p.package, "(broken)" if p.load_error else p.takes) for p in plugins
    ]
    output.say(output.table(rows, ["name", "version", "package", "takes"], optional=["package"]))
    for fault in (fault for plugin in plugins for fault in plugin.faults()):
        output.say(f"Problem: {one_line(fault)}")


@command.command()
@click.argument("specs", metavar="SPEC...", nargs=-1)
@click.option(
    "--editable",
    "-e",
    metavar="PATH",
    multiple=True,
    help="Install a project that you are working on.",
)
def install(specs: tuple[str, ...], editable: tuple[str, ...]) -> None:
    """Install a package beside archiver, by name, path or git URL."""
    from archiver.plugin_host import installing, isolation

    if not specs and not editable:
        raise click.UsageError("say what to install: a name, a path, a git URL, or -e PATH")
    wanted = [
        str(Path(spec).resolve()) if Path(spec, "pyproject.toml").is_file() else spec
        for spec in specs
    ]
    installing.install([*(f"--editable={path}" for path in editable), "--", *wanted])
    for problem in problems.current(isolation.TOPIC):  # they were those of the code as it was
        problems.clear(problem.topic)
    output.say("Installed. `archiver plugins` shows what is there now.")


@command.command()
@click.argument("name")
def uninstall(name: str) -> None:
    """Remove a plugin, by its name or its package's."""
    from archiver.plugin_host import installing

    output.say(f"Removed {installing.uninstall(name)}.")


@command.command()
@click.argument("name")
@click.option("--agent", "is_agent", is_flag=True, help="For a coding agent, not a storage.")
def new(name: str, is_agent: bool) -> None:
    """Start a plugin for NAME:// URLs, or for the agent NAME, in the folder archiver-NAME."""
    from archiver.plugin_host import scaffold

    folder, scheme = scaffold.create(name, Path(), is_agent=is_agent)
    trial = f"save --agent {scheme}" if is_agent else _check_command(scheme)
    output.say(
        f"Wrote {folder}. Next:\n  archiver plugins install -e ./{folder}\n  archiver {trial}"
    )


@command.command("test")
@click.argument("project", metavar="FOLDER", type=click.Path(exists=True, file_okay=False))
def run_tests(project: str) -> None:
    """Run a plugin's own tests beside archiver. The first time, this installs pytest there."""
    from archiver.plugin_host import installing

    if installing.run_tests(project, output.stdout()):
        raise click.exceptions.Exit(1)


def _check_command(scheme: str) -> str:
    scratch = Path(f"archiver-{scheme}", "scratch").absolute().as_posix()
    return shells.of_user().join(["plugins", "check", f"{scheme}://{scratch}"])


@command.command()
@click.argument("url")
@options.plugin_options
def check(url: str, options: Any) -> None:
    """Test a URL's storage against the contract.

    It writes under a scratch prefix, and removes what it wrote.
    """
    from archiver.plugin_host import conformance

    guarded = GuardedStorage(
        without_credentials(url), DestinationSettings(url=normal_url(url), options=dict(options))
    )
    plugin, storage = guarded.open()
    failed = 0
    for rule in conformance.RULES:
        try:
            conformance.check(storage, rule)
            output.say(f"ok    {rule.__name__}")
        except conformance.Violation as violation:
            output.say(f"FAIL  {rule.__name__}: {one_line(without_credentials(str(violation)))}")
            failed += 1
    guarded.close()
    output.say(
        f"Plugin {plugin.name!r}: {len(conformance.RULES) - failed} passed, {failed} failed."
    )
    if failed:
        raise click.exceptions.Exit(1)
