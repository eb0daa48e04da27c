"""Self-contained pages. They hold no script, and their policy lets them load nothing."""

import re
from collections.abc import Callable, Iterator
from dataclasses import fields
from functools import cache

import jinja2
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis
from markupsafe import Markup

from archiver.reading.listing import Filters
from archiver.reading.pages import charts, diffs, labels
from archiver.reading.parts import Boundary, Subagent, Text
from archiver.reading.stats import Report
from archiver.reading.story import Story
from archiver.system.text import byte_size, one_line, printable

_PICTURE = re.compile(r"data:image/(?:png|jpeg|gif|webp);base64,[A-Za-z0-9+/=\s]+")


def _asterisks_only(state: StateInline, silent: bool) -> bool:
    """Underscores are far more often a name's, as in `__init__.py`, than emphasis."""
    return state.src[state.pos] == "*" and emphasis.tokenize(state, silent)


@cache
def _templates() -> jinja2.Environment:
    markdown = MarkdownIt("commonmark", {"html": False, "breaks": True})
    markdown.enable("table").disable("image").inline.ruler.at("emphasis", _asterisks_only)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "markdown": lambda text: Markup(markdown.render(text)),
        "printable": printable,
        "one_line": one_line,
        "speaker": labels.speaker,
        "gist": _gist,
        "diff": diffs.stretches,
        "local_time": labels.local_time,
        "byte_size": byte_size,
        "number": lambda value: "–" if value is None else f"{value:,.0f}",
    }
    environment.tests |= {
        "boundary": lambda part: isinstance(part, Boundary),
        "subagent": lambda part: isinstance(part, Subagent),
        "picture": lambda image: bool(image and _PICTURE.fullmatch(image)),
    }
    return environment


def _gist(text: Text) -> str:
    """Return the line that stands for a folded text."""
    if text.entry.edits:
        return one_line(", ".join(dict.fromkeys(edit.path for edit in text.entry.edits)), 200)
    start = text.entry.text[:400]
    if text.entry.kind == "call":
        start = start.partition("\n")[0].partition(": ")[2] or start
    return one_line(start, 160)


def session_page(story: Story) -> Iterator[str]:
    linked: set[str] = set()

    def is_first_of(message: str) -> bool:
        """One message may have several texts, and only the first gets its id."""
        is_new = message not in linked
        linked.add(message)
        return is_new

    is_whole = not story.view.around
    return (
        _templates()
        .get_template("session.html")
        .generate(
            story=story,
            rewound=story.outline.rewound,
            prompts=story.outline.prompts if is_whole else [],
            chart=charts.context_chart(story.outline.context_sizes) if is_whole else None,
            caveats=labels.caveats(story),
            time_zone=labels.time_zone(),
            is_first_of=is_first_of,
        )
    )


def stats_page(
    report: Report,
    filters: Filters,
    covered: list[str],
    missing: list[str],
    mask: Callable[[str], str],
) -> Iterator[str]:
    """`covered` and `missing` name the archives that were read, and those that could not be."""
    period = [
        moment and labels.local_time(moment.isoformat())
        for moment in (filters.since, filters.until)
    ]
    chosen = {
        field.name.replace("_", " "): value
        for field in fields(filters)
        if field.name not in ("since", "until")
        and (value := getattr(filters, field.name)) is not None
    }
    return (
        _templates()
        .get_template("stats.html")
        .generate(
            report=report,
            chosen=chosen,
            period=period,
            covered=covered,
            missing=missing,
            time_zone=labels.time_zone(),
            mask=mask,
        )
    )
