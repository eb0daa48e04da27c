"""A conversation as text: Markdown for a pipe, and colour for a terminal."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from archiver.agents.rows import Kind
from archiver.reading.pages import labels
from archiver.reading.story import Beat, Compacted, Said, Story
from archiver.system.text import one_line, printable

TOOL_LINES = 12
_SPOKEN = {Kind.PROMPT, Kind.REPLY, Kind.SUMMARY, Kind.THINKING}


class Style(NamedTuple):
    title: str
    heading: dict[Kind | None, str]
    """Templates by kind, and under None for the rest."""
    compaction: str
    quote: Callable[[str], str]
    nesting: str


def _fenced(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text + " ``"))) + 1)
    return f"{fence}\n{text}\n{fence}"


MARKDOWN = Style(
    title="# {}",
    heading={Kind.PROMPT: "## {}\n", Kind.REPLY: "## {}\n", None: "**{}**\n"},
    compaction="---\n\n## {}",
    quote=_fenced,
    nesting="> ",
)
TERMINAL = Style(
    title="\x1b[1m{}\x1b[0m",
    heading={
        Kind.PROMPT: "\x1b[1;36m{}\x1b[0m",
        Kind.REPLY: "\x1b[1;32m{}\x1b[0m",
        None: "\x1b[33m{}\x1b[0m",
    },
    compaction="\x1b[1;35m━━━━━━━━ {} ━━━━━━━━\x1b[0m",
    quote=lambda text: "\n".join(f"  \x1b[2m{line}\x1b[0m" for line in text.split("\n")),
    nesting="  │ ",
)


def render(story: Story, style: Style) -> Iterator[str]:
    manifest = story.manifest
    yield style.title.format(one_line(manifest.title or manifest.session_id)) + "\n\n"
    facts = [story.session.ref, manifest.project, labels.local_time(manifest.created)]
    yield one_line(" · ".join(filter(None, facts)))
    yield from _beats(story, style)
    yield "\n"


def _beats(beats: Iterable[Beat], style: Style) -> Iterator[str]:
    for beat in beats:
        if isinstance(beat, Said):
            yield _said(beat, style)
        elif isinstance(beat, Compacted):
            yield "\n\n" + style.compaction.format(one_line(beat.label))
        else:
            yield (
                "\n\n"
                + style.nesting
                + style.heading[None].format(f"Subagent {one_line(beat.name)}").rstrip()
            )
            for text in _beats(beat.beats, style):
                yield text.replace("\n", "\n" + style.nesting)


def _said(said: Said, style: Style) -> str:
    entry, text = said.entry, printable(said.entry.text)
    if entry.continued:
        return text
    label = labels.speaker(entry, said.model_label)
    if entry.kind is Kind.PROMPT and (time := labels.local_time(said.time)):
        label += f" · {time}"
    if entry.kind not in _SPOKEN:
        text = style.quote(
            text.rstrip() + f"\n… {said.omitted:,} more characters" * (said.omitted > 0)
        )
    return f"\n\n{style.heading.get(entry.kind, style.heading[None]).format(label)}\n{text}"
