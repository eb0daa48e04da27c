"""The options that several commands share."""

import re
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from functools import wraps
from typing import Any, TypeVar

import click

from archiver import api
from archiver.agents.names import agent_name
from archiver.commands import output
from archiver.plugin_host.guard import is_outage
from archiver.reading.archives import Reader
from archiver.reading.listing import Filters
from archiver.state import home
from archiver.system import posix

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}


def _seconds(text: str) -> float | None:
    match = re.fullmatch(
        r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s|m|h|d|w|y|hours?|days?|weeks?|years?)", text.strip().lower()
    )
    return float(match[1]) * _UNITS[match[2][0]] if match else None


def duration(text: str) -> float:
    if (seconds := _seconds(text)) is None:
        raise click.BadParameter(f"{text!r} is not a duration such as 12h, 90d or 2w")
    return seconds


def start_of(text: str) -> datetime:
    return _moment(text, timedelta())


def end_of(text: str) -> datetime:
    return _moment(text, timedelta(days=1, microseconds=-1))


def _moment(text: str, into_day: timedelta) -> datetime:
    if (seconds := _seconds(text)) is not None:
        return datetime.fromtimestamp(max(time.time() - seconds, 0), UTC)
    today, word = date.today(), text.strip().lower()
    days = {(day := today - timedelta(back)).strftime("%A").lower(): day for back in range(7)}
    days |= {"today": today, "yesterday": today - timedelta(1)}
    try:
        if word in days or len(word) <= len("2027-01-04"):
            day = days.get(word) or date.fromisoformat(word)
            return (datetime(day.year, day.month, day.day) + into_day).astimezone()
        return datetime.fromisoformat(word.upper()).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is not a time such as 2027-01-04, 2027-01-04T09:30, 7d or tuesday"
        ) from None


def setting(text: str) -> tuple[str, Any]:
    """Parse NAME=VALUE. A value is text, unless it is plainly a TOML boolean, number or table."""
    import tomllib

    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise click.BadParameter("give it as NAME=VALUE")
    is_typed = re.fullmatch(r'true|false|[1-9][0-9]{0,4}|0|\{.*\}|\[.*\]|".*"', value)
    return name.strip(), tomllib.loads(f"value = {value}")["value"] if is_typed else value


def _sessions(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    users = posix.names_in(home.path("store", "v1"))
    names = [
        name
        for user in users
        for name in posix.names_in(home.path("store", "v1", user, "sessions"))
    ]
    return [name for name in ["latest", *names] if name.startswith(typed)]


def ref_argument(name: str = "ref", *, required: bool = True) -> Callable[[F], F]:
    return click.argument(name, required=required, shell_complete=_sessions)


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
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
identity = click.option(
    "--identity", metavar="FILE", type=click.Path(dir_okay=False), help="An age private key."
)


def agent(meaning: str) -> Callable[[F], F]:
    return click.option("--agent", metavar="NAME", type=agent_name, help=meaning)


def limit(default: int) -> Callable[[F], F]:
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
            type=start_of,
            help="A date, a time, a weekday, or an age such as 7d.",
        ),
        click.option("--until", metavar="WHEN", type=end_of, help="Likewise. A day is included."),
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


def source(default_words: str, default: str | None = None) -> Callable[[F], F]:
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
        def run(source: str | None, options: Any, identity: str | None, **arguments: Any) -> None:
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
