"""A conversation as text: Markdown for a pipe, and colour for a terminal."""

import re
from collections.abc import Iterable, Iterator

from archiver.agents.rows import Kind
from archiver.reading.pages import labels
from archiver.reading.parts import Boundary, Part, Subagent, Text
from archiver.reading.story import Story
from archiver.system.text import one_line, printable

_PROSE = {Kind.PROMPT, Kind.REPLY, Kind.SUMMARY, Kind.THINKING, Kind.PEER}
_FENCE = re.compile(r"(?m)^ {0,3}(`{3,}|~{3,})(.*)")


class Markdown:
    """How each part is written for a pipe. Nothing is cut, and prose is left as it is."""

    nesting = "> "

    def title(self, text: str) -> str:
        return f"# {self.line(text)}"

    def line(self, text: str) -> str:
        return text

    def boundary(self, label: str) -> str:
        return f"---\n\n## {self.line(label)}"

    def heading(self, kind: Kind | None, label: str, details: list[str]) -> str:
        label = self.line(label)
        start = f"## {label}" if kind in (Kind.PROMPT, Kind.REPLY) else f"**{label}**"
        return " · ".join([start, *details]) + "\n"

    def body(self, text: Text) -> Iterator[str]:
        if text.entry.kind in _PROSE:
            return map(printable, text.pieces)
        return _fenced(text.pieces)


class MarkdownFile(Markdown):
    """Markdown that will be rendered. What people typed stays text, and no fence is left open."""

    def line(self, text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>&~]", r"\\\g<0>", text)

    def body(self, text: Text) -> Iterator[str]:
        if text.entry.kind is not Kind.REPLY:
            return _fenced(text.pieces)
        reply = printable("".join(text.pieces))
        return _fenced([reply]) if _could_swallow_the_rest(reply) else iter([reply])


class Terminal(Markdown):
    """Colour, and only the start of long tool output, unless one message was asked for."""

    nesting = "  │ "
    tool_lines = 12

    def title(self, text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m"

    def boundary(self, label: str) -> str:
        return f"\x1b[1;35m━━━━━━━━ {label} ━━━━━━━━\x1b[0m"

    def heading(self, kind: Kind | None, label: str, details: list[str]) -> str:
        colour = {Kind.PROMPT: "1;36", Kind.REPLY: "1;32", None: "33"}
        start = f"\x1b[{colour.get(kind, colour[None])}m{label}\x1b[0m"
        return f"{start}\x1b[2m{''.join(f' · {detail}' for detail in details)}\x1b[0m"

    def body(self, text: Text) -> Iterator[str]:
        if text.entry.kind in _PROSE:
            return map(printable, text.pieces)
        lines = printable("".join(text.pieces)).rstrip().split("\n")
        return iter(["\n".join(f"  \x1b[2m{line}\x1b[0m" for line in lines)])


MARKDOWN = Markdown()


def _fenced(pieces: Iterable[str]) -> Iterator[str]:
    runs = (run for piece in pieces if "``" in piece for run in re.findall("`+", piece))
    fence, last = "`" * max(3, 1 + max(map(len, runs), default=0)), ""
    yield f"{fence}\n"
    for piece in pieces:
        yield printable(piece)
        last = piece or last
    yield fence if last.endswith("\n") else f"\n{fence}"


def _could_swallow_the_rest(reply: str) -> bool:
    opened = ""
    for fence, rest in _FENCE.findall(reply):
        if not opened:
            opened = fence
        elif fence.startswith(opened) and not rest.strip():
            opened = ""
    return bool(opened) or reply.count("<!--") > reply.count("-->")


def render(story: Story, style: Markdown) -> Iterator[str]:
    manifest = story.manifest
    yield style.title(one_line(manifest.title or manifest.session_id)) + "\n\n"
    facts = [story.session.ref, manifest.project, labels.local_time(manifest.created)]
    yield style.line(one_line(" · ".join(filter(None, facts))))
    if caveats := labels.caveats(story):
        yield "\n\n" + " ".join(caveats)
    yield from _parts(story, story, style)
    yield "\n"


def _parts(story: Story, parts: Iterable[Part], style: Markdown) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Boundary):
            yield "\n\n" + style.boundary(one_line(part.label))
        elif isinstance(part, Subagent):
            heading = style.heading(None, f"Subagent {one_line(part.name)}", [])
            yield f"\n\n{style.nesting}{heading.rstrip()}"
            for piece in _parts(story, part.parts, style):
                yield piece.replace("\n", "\n" + style.nesting)
        else:
            for text in (part, *part.results):
                yield from _text(story, text, style)


def _text(story: Story, text: Text, style: Markdown) -> Iterator[str]:
    entry, details = text.entry, []
    if text.message in story.outline.rewound:
        details.append("rewound")
    if entry.kind is Kind.PROMPT and (time := labels.local_time(text.time)):
        details.append(time)
    if isinstance(style, Terminal) and entry.kind not in _PROSE and not story.view.around:
        text.shorten(160 * style.tool_lines, style.tool_lines)
    label = labels.speaker(entry, story.model_label)
    yield f"\n\n{style.heading(entry.kind, label, [*details, text.message])}\n"
    yield from style.body(text)
    if text.omitted:
        yield f"\n… {text.omitted:,} more characters: --around {text.message}"
