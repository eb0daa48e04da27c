"""`archiver search`"""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from archiver.commands import options, output, tables
from archiver.reading.listing import Filters
from archiver.reading.pages.labels import local_time
from archiver.reading.reader import Reader
from archiver.reading.search.query import KINDS, Query
from archiver.system import paths, shells
from archiver.system.text import one_line, without_credentials

if TYPE_CHECKING:
    from archiver.reading.search.finding import Hit


@click.command("search", cls=output.Command)
@click.argument("words", metavar="QUERY", nargs=-1)
@click.option("--session", metavar="REF", help="Only in this session.")
@click.option(
    "--kind", type=click.Choice(KINDS, case_sensitive=False), help="Only this kind of message."
)
@click.option("--tool", metavar="NAME", help="Only this tool's calls and results.")
@click.option("--file", metavar="PATH", help="Only the edits of this file. Its path's end will do.")
@options.with_filters
@options.limit(20)
@options.as_json
@options.with_reader()
def command(
    reader: Reader,
    words: tuple[str, ...],
    session: str | None,
    kind: str | None,
    tool: str | None,
    file: str | None,
    filters: Filters,
    limit: int,
    as_json: bool,
) -> None:
    """Find words in prompts, replies, tool calls and results.

    All the words must be in one message. They are plain text: there is no query syntax. Put --
    before a query that starts with a dash.
    """
    if not (words or kind or tool or file):
        raise click.UsageError("give some words, or one of --kind, --tool and --file")
    text = " ".join(words)
    hits = reader.search(
        text, filters, session=session, kind=kind, tool=tool, file=file, limit=limit
    )
    if as_json:
        output.as_json([asdict(hit) for hit in hits])
    elif hits:
        query = Query(text, kind, tool, file)
        for hit in hits:
            click.echo(_describe(hit, query), file=output.stdout())
        source = click.get_current_context().params["source"]
        output.inform(f"Read the first hit: {_show_command(hits[0], source)}")
    else:
        output.inform("Nothing matches.")
    if hits.has_more:
        output.inform("There are more hits. Add words or filters, or raise --limit.")
    options.fail_if_refused(reader)


def _show_command(hit: Hit, source: str | None) -> str:
    words = ["archiver", "show", hit.ref]
    if hit.message:
        words += ["--around", hit.message]
    if source:
        words += ["--from", without_credentials(source)]
    return shells.of_user().join(words)


def _details(hit: Hit, *, is_narrow: bool) -> str:
    kind = f"{hit.tool} {hit.kind}" if hit.tool else hit.kind
    details = [
        f"message {hit.message}" if hit.message else None,
        f"{kind} in a subagent" if (hit.sidecar or "").endswith(".jsonl") else kind,
        "rewound" if hit.rewound else None,
        local_time(hit.date),
        f"before compaction {hit.before_compaction}" if hit.before_compaction else None,
        paths.last_name(hit.project or "") if is_narrow else hit.project,
    ]
    return one_line(" · ".join(filter(None, details)))


def _describe(hit: Hit, query: Query) -> str:
    room = output.width()
    title = one_line(hit.title or "")
    details, snippet = _details(hit, is_narrow=bool(room)), one_line(hit.snippet)
    detail_lines, snippet_lines = [details], [snippet]
    if room:
        title = tables.cut(title, max(room - len(hit.ref) - 2, 1))
        detail_lines, snippet_lines = tables.wrap(details, room - 2), tables.wrap(snippet, room - 2)
    lines = [f"{click.style(hit.ref, fg='cyan')}  {click.style(title, bold=True)}"]
    lines += [f"  {click.style(line, dim=True)}" for line in detail_lines]
    lines += [f"  {_highlighted(line, query)}" for line in snippet_lines]
    return "\n".join(lines) + "\n"


def _highlighted(line: str, query: Query) -> str:
    for start, end in reversed(query.places(line)):
        line = line[:start] + click.style(line[start:end], fg="red", bold=True) + line[end:]
    return line
