"""Self-contained pages. They hold no script, and their policy lets them load nothing."""

from collections.abc import Callable, Iterator
from functools import cache

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from archiver.reading.pages import charts, labels
from archiver.reading.stats import Report
from archiver.reading.story import Compacted, Said, Story
from archiver.system.text import byte_size, one_line, printable

TOOL_LINES = 200


@cache
def _templates() -> jinja2.Environment:
    markdown = (
        MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table").disable("image")
    )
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
        "local_time": labels.local_time,
        "byte_size": byte_size,
        "number": lambda value: "–" if value is None else f"{value:,.0f}",
    }
    environment.tests |= {
        "said": lambda beat: isinstance(beat, Said),
        "compacted": lambda beat: isinstance(beat, Compacted),
    }
    return environment


def session_page(story: Story) -> Iterator[str]:
    chart = charts.context_chart(story.context_sizes())
    return _templates().get_template("session.html").generate(story=story, chart=chart)


def stats_page(report: Report, mask: Callable[[str], str]) -> Iterator[str]:
    return _templates().get_template("stats.html").generate(report=report, mask=mask)
