"""A session as people read it: the conversation, with its compactions and subagents in place."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from posixpath import basename

from archiver.agents.names import is_subagent
from archiver.agents.rows import Compaction, Entry, Kind, Row
from archiver.reading import history
from archiver.reading.history import History, Line
from archiver.reading.session import Session

_SHORTENED = {Kind.CALL, Kind.RESULT, Kind.NOTE}


@dataclass
class Said:
    entry: Entry
    time: str | None
    model_label: str
    omitted: int = 0
    """How many characters were left off its end."""


@dataclass
class Compacted:
    number: int | None
    """None for a subagent's."""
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
    name: str
    beats: Iterator["Beat"]


Beat = Said | Compacted | Subagent


class Story:
    def __init__(self, session: Session, before_compaction: int | None, tool_lines: int) -> None:
        """Tools' calls and results are cut after about `tool_lines` lines."""
        self.session = session
        self.manifest = session.described
        self._model_label = session.agent.label
        self._cut = before_compaction
        self._tool_lines = tool_lines

    def __iter__(self) -> Iterator[Beat]:
        paths = filter(is_subagent, self.session.sidecar_paths)
        waiting = sorted(((self._start_of(path), path) for path in paths), reverse=True)
        compactions = 0
        for row in _rows(history.full(self.session, self._cut)):
            now = (row.time or "") if row.speaker or row.compaction else ""
            while waiting and waiting[-1][0] < now:
                yield self._subagent(waiting.pop()[1])
            compactions += history.is_compaction(row)
            yield from self._beats(row, compactions if history.is_compaction(row) else None)
        if not self._cut:
            yield from (self._subagent(path) for _, path in reversed(waiting))

    def context_sizes(self) -> list[int | Compacted]:
        """Return the context's size at each reply, with the compactions between them."""
        sizes: dict[object, int | Compacted] = {}
        compactions = 0
        for row in _rows(history.full(self.session, self._cut)):
            if history.is_compaction(row):
                compactions += 1
                sizes[compactions] = _compacted(row, compactions)
            elif not row.subagent and (usage := row.usage):
                sizes[usage.request_id or object()] = usage.context_size
        return list(sizes.values())

    def _start_of(self, path: str) -> str:
        times = (row.time for row in islice(_rows(History(self.session, path)), 20))
        return next(filter(None, times), "~")

    def _subagent(self, path: str) -> Subagent:
        beats = (
            beat for row in _rows(History(self.session, path)) for beat in self._beats(row, None)
        )
        return Subagent(basename(path).removesuffix(".jsonl").removeprefix("agent-"), beats)

    def _beats(self, row: Row, compaction: int | None) -> Iterator[Beat]:
        if row.compaction:
            yield _compacted(row, compaction)
        held: Said | None = None
        for entry in row.entries:
            if held and entry.continued and entry.kind in _SHORTENED:
                held.omitted += len(entry.text)
                continue
            if held:
                yield held
            held = Said(entry, row.time, self._model_label)
            if entry.kind in _SHORTENED:
                kept = "\n".join(
                    entry.text[: 160 * self._tool_lines].split("\n")[: self._tool_lines]
                )
                held.omitted, entry.text = len(entry.text.rstrip()) - len(kept.rstrip()), kept
        if held:
            yield held


def _rows(lines: Iterable[Line]) -> Iterator[Row]:
    return (row for line in lines for row in line.rows)


def _compacted(row: Row, number: int | None) -> Compacted:
    facts = row.compaction or Compaction()
    return Compacted(number, facts.trigger, facts.tokens)
