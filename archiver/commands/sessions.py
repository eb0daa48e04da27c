"""`archiver sessions`"""

from typing import TYPE_CHECKING

import click
import msgspec

from archiver.commands import options, output
from archiver.reading.listing import Filters
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader
from archiver.system import paths
from archiver.system.text import one_line

if TYPE_CHECKING:
    from archiver.reading.summaries import SessionSummary

_NUMBERS = ["prompts", "compactions"]
_HEADERS = ["session", "title", "agent", "project", "branch", "started", "last active", *_NUMBERS]
_OPTIONAL = ["started", "agent", "branch", "compactions", "prompts", "project"]


@click.command("sessions", cls=output.Command)
@options.with_filters
@options.limit(50)
@options.as_json
@options.with_reader()
def command(reader: Reader, filters: Filters, limit: int, as_json: bool) -> None:
    """List sessions, the most recently active first."""
    found = reader.sessions(filters)
    shown = found[: limit or None]
    if as_json:
        output.as_json(msgspec.to_builtins(shown))
    elif shown:
        several_users = len({session.user for session in shown}) > 1
        rows = [_row(session, several_users) for session in shown]
        output.say(output.table(rows, _HEADERS, numbers=_NUMBERS, optional=_OPTIONAL))
    elif filters:
        output.inform("No sessions match.")
    else:
        output.inform("No sessions yet; `archiver save` saves this machine's.")
    if len(found) > len(shown):
        output.inform(f"There are {len(found) - len(shown):,} more; `--limit 0` lists them all.")
    options.fail_if_refused(reader)


def _row(session: SessionSummary, with_user: bool) -> list[object]:
    return [
        session.ref if with_user else session.ref.partition("/")[2],
        one_line(session.title or "", 60),
        session.agent,
        one_line(paths.last_name(session.project or ""), 24),
        one_line(session.git_branch or "", 24),
        local_time(session.started),
        local_time(session.last_active),
        session.prompts,
        session.compactions,
    ]
