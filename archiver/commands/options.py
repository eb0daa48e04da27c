"""The options that several commands share."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from archiver import api
from archiver.agents.names import agent_name
from archiver.commands import output
from archiver.plugin_host.guard import is_outage
from archiver.reading.listing import Filters
from archiver.reading.reader import Reader
from archiver.state import home
from archiver.system import disk, times


class Parsed(click.types.StringParamType):
    """An option's type, made of a function whose ValueError says what is wrong."""

    def __init__(self, parse: Callable[[str], object]) -> None:
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def setting(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. A value is text, unless it is plainly a TOML boolean, number or table."""
    import tomllib

    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise click.BadParameter("give it as NAME=VALUE")
    is_typed = re.fullmatch(r'true|false|[1-9][0-9]{0,4}|0|\{.*\}|\[.*\]|".*"', value)
    return name.strip(), tomllib.loads(f"value = {value}")["value"] if is_typed else value


def _sessions(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    users = disk.names_in(home.path("store", "v1"))
    names = [
        name for user in users for name in disk.names_in(home.path("store", "v1", user, "sessions"))
    ]
    return [name for name in ["latest", *names] if name.startswith(typed)]


def ref_argument[F: Callable[..., Any]](
    name: str = "ref", *, required: bool = True
) -> Callable[[F], F]:
    return click.argument(name, required=required, shell_complete=_sessions)


def _all_of[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")
force = click.option("--force", is_flag=True, help="Replace the file if it exists.")
html = click.option(
    "--html", metavar="FILE", type=click.Path(dir_okay=False), help="Write a self-contained page."
)
no_mask = click.option("--no-mask", is_flag=True, help="Leave secrets in the file.")
user = click.option("--user", metavar="NAME", help="Only this user's sessions.")
compaction = click.option(
    "--compaction",
    metavar="N",
    type=click.IntRange(min=1),
    help="Stop just before the Nth compaction.",
)
plugin_options = click.option(
    "--option",
    "options",
    metavar="NAME=VALUE",
    type=setting,
    multiple=True,
    help="An option for the URL's plugin.",
)
target_options = click.option(
    "--to-option",
    "target_options",
    metavar="NAME=VALUE",
    type=setting,
    multiple=True,
    help="An option for the plugin of the URL that is written to.",
)
identity = click.option(
    "--identity",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    multiple=True,
    help="An age private key. May be repeated.",
)
recipients = click.option(
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt to this age or SSH public key. May be repeated.",
)
own_name = click.option("--user", metavar="NAME", help="Your name there. It is remembered.")


def agent[F: Callable[..., Any]](meaning: str) -> Callable[[F], F]:
    return click.option("--agent", metavar="NAME", type=agent_name, help=meaning)


def output_file[F: Callable[..., Any]](meaning: str) -> Callable[[F], F]:
    file = click.Path(dir_okay=False)
    return click.option("--output", "-o", "path", metavar="FILE", type=file, help=meaning)


def limit[F: Callable[..., Any]](default: int) -> Callable[[F], F]:
    return click.option(
        "--limit",
        metavar="N",
        type=click.IntRange(min=0),
        default=default,
        show_default=True,
        help="0 is all.",
    )


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Add the filters' options, and pass them to a command as `filters`."""

    @_all_of(
        user,
        agent("Only this agent's sessions."),
        click.option("--project", metavar="PATH", help="A path, a pattern, or part of a path."),
        click.option("--trigger", type=click.Choice(["auto", "manual"], case_sensitive=False)),
        click.option(
            "--since",
            metavar="WHEN",
            type=Parsed(times.start_of),
            help="A date, a time, a weekday, or an age such as 7d.",
        ),
        click.option(
            "--until",
            metavar="WHEN",
            type=Parsed(times.end_of),
            help="Likewise. A day is included.",
        ),
        click.option(
            "--min-usage",
            metavar="PERCENT",
            type=lambda text: float(text.removesuffix("%")),
            help="At least this full.",
        ),
    )
    @wraps(command)
    def run(**arguments: Any) -> None:
        chosen = {name: arguments.pop(name) for name in Filters.__dataclass_fields__}
        command(filters=Filters(**chosen), **arguments)

    return run


def source[F: Callable[..., Any]](
    default_words: str, default: str | None = None
) -> Callable[[F], F]:
    """Add --from, and the options that go with a URL."""
    where = f"Use this one place. The default is {default_words}."
    return _all_of(
        click.option("--from", "source", metavar="local|NAME|URL", default=default, help=where),
        plugin_options,
        identity,
    )


def with_reader(default: str | None = None) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add --from and its companions, and pass a command the open archives as `reader`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @source(default or "all of them", default)
        @wraps(command)
        def run(
            source: str | None, options: Any, identity: tuple[str, ...], **arguments: Any
        ) -> None:
            if options and not source:
                raise click.UsageError("--option needs --from, to say whose option it is")
            with api.open_archive(
                source, options=dict(options), identity=identity, warn=output.warn
            ) as reader:
                command(reader=reader, **arguments)

        return run

    return decorate


def fail_if_refused(reader: Reader) -> None:
    """An outage only makes an answer partial. A refusal needs the user, so it is a failure."""
    if not all(map(is_outage, reader.failures.values())):
        raise click.exceptions.Exit(1)
