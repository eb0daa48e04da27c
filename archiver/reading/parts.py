"""The parts that a conversation is shown in."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from archiver.agents.rows import Entry


@dataclass
class Text:
    """A prompt, a reply, a call or the like. One message may have several."""

    message: str
    entry: Entry
    time: str | None
    pieces: Iterable[str]
    """All of its text, of which the entry has only the first piece."""
    results: list[Text] = field(default_factory=list)
    omitted: int = 0
    """How many characters were left off its end."""

    @property
    def length(self) -> int:
        """How many characters it holds in memory."""
        held = sum(map(len, self.pieces)) if isinstance(self.pieces, list) else 0
        return held + len(self.entry.image or "")

    def shorten(self, most_chars: int, most_lines: int | None = None) -> None:
        start, total = "", 0
        for piece in self.pieces:
            start += piece[: most_chars - len(start)]
            total += len(piece)
        kept = "\n".join(start.split("\n")[:most_lines])
        if total > len(start) or kept.rstrip() != start.rstrip():
            self.pieces, self.omitted = [kept], self.omitted + total - len(kept)


@dataclass
class Boundary:
    """Where a compaction was. A subagent's has no number."""

    number: int | None
    trigger: str | None
    tokens: int | None

    @property
    def label(self) -> str:
        facts = [self.trigger, self.tokens and f"at {self.tokens:,} tokens"]
        known = ", ".join(str(fact) for fact in facts if fact)
        name = f"Compaction {self.number}" if self.number else "Compaction"
        return f"{name} ({known})" if known else name


@dataclass
class Subagent:
    """A subagent's own conversation."""

    name: str
    parts: Iterable[Part]


Part = Text | Boundary | Subagent
