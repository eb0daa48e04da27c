"""`archiver search`"""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from archiver.commands import options, output
from archiver.reading.archives import Reader
from archiver.reading.listing import Filters
from archiver.reading.pages.labels import local_time
from archiver.system.text import one_line

if TYPE_CHECKING:
    from archiver.reading.search.finding import Hit
    from archiver.reading.search.words import Query


@click.command("search", cls=output.Command)
@click.argument("words", metavar="QUERY", nargs=-1, required=True)
@click.option("--session", metavar="REF", help="Only in this session.")
@options.with_filters
@options.limit(20)
@options.as_json
@options.with_reader()
def command(
    reader: Reader,
    words: tuple[str, ...],
    session: str | None,
    filters: Filters,
    limit: int,
    as_json: bool,
) -> None:
    """Find words in prompts, replies, tool calls and results.

    All the words must be in one message. They are plain text: there is no query syntax. Put --
    before a query that starts with a dash.
    """
    from archiver.reading.search import finding
    from archiver.reading.search.words import Query

    query = Query.parse(" ".join(words))
    hits = finding.search(reader, query, filters, session, limit)
    if as_json:
        output.as_json([asdict(hit) for hit in hits])
    elif hits:
        for hit in hits:
            click.echo(_describe(hit, query), file=output.stdout())
        best = hits[0]
        place = shlex.quote(best.ref) + (
            f" --compaction {best.before_compaction}" if best.before_compaction else ""
        )
        output.note(f"For the first: `archiver show {place}`, or `restore` in place of `show`.")
    else:
        output.note("Nothing matches.")
    options.fail_if_refused(reader)


def _describe(hit: "Hit", query: "Query") -> str:
    kind = hit.kind + (" in a subagent" if (hit.sidecar or "").endswith(".jsonl") else "")
    before = f"before compaction {hit.before_compaction}" if hit.before_compaction else None
    facts = one_line(" · ".join(filter(None, [hit.project, local_time(hit.date), kind, before])))
    snippet = one_line(hit.snippet)
    for start, end in reversed(query.places(snippet)):
        found = click.style(snippet[start:end], fg="red", bold=True)
        snippet = snippet[:start] + found + snippet[end:]
    return f"{click.style(hit.ref, fg='cyan')}  {click.style(facts, dim=True)}\n  {snippet}\n"
