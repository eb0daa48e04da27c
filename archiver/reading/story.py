"""A session as people read it: the conversation, with its compactions and subagents in place."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from posixpath import basename

from archiver.agents.names import is_subagent
from archiver.agents.rows import Compaction, Entry, Kind
from archiver.format.manifest import Segment
from archiver.reading import excerpt, history, messages
from archiver.reading.history import History, Line
from archiver.reading.messages import Cursor, Message
from archiver.reading.parts import Boundary, Part, Subagent, Text
from archiver.reading.session import Session

_SPOKEN = {Kind.PROMPT, Kind.REPLY, Kind.SUMMARY, Kind.PEER}
_NAMED_FILE = re.compile(r"tool-(?:results|outputs)[/\\](?:[^\s/\\]+[/\\])?([\w.-]+\w)")
_MOST_PARTS_HELD, _MOST_CHARS_HELD = 2000, 16 << 20
_PROMPT_CHARS = 200


@dataclass(frozen=True, kw_only=True)
class View:
    """Which of a session is shown, and how."""

    compaction: int | None = None
    """Stop just before the compaction with this number."""
    around: str | None = None
    context: int = 0
    tools: bool = True
    mask: bool = False


@dataclass
class Outline:
    """What must be known of the whole conversation before its start is shown."""

    prompts: list[tuple[str, str]] = field(default_factory=list)
    """The id and the first words of each that was not withdrawn."""
    context_sizes: list[int | Boundary] = field(default_factory=list)
    """The context's size at each reply, with the compactions between them."""
    rewound: set[str] = field(default_factory=set)
    start: str | None = None


class Story:
    """One view of one session. Iterating gives its parts in order."""

    def __init__(self, session: Session, view: View) -> None:
        self.session, self.view, self.manifest = session, view, session.described
        self.model_label = session.agent.label
        history.require_compaction(session, view.compaction)
        self._files = {basename(p): p for p in session.sidecar_paths if messages.is_text_file(p)}
        self._excerpt: list[Part] | None = None
        if view.around is not None:
            loose_files = map(self._file_text, self._files.values())
            self._excerpt = excerpt.around(view.around, view.context, self._parts(), loose_files)

    def __iter__(self) -> Iterator[Part]:
        return self._parts() if self._excerpt is None else iter(self._excerpt)

    @cached_property
    def secrets_masked(self) -> int:
        """In the copy that a destination has, and by this view."""
        return self.session.newest.manifest.masked + self.session.secrets_found

    @cached_property
    def outline(self) -> Outline:
        outline, cursor, compactions = Outline(), Cursor(), 0
        last_request: str | None = None
        for message in messages.messages(self.session, self._main_lines(), None, cursor):
            row = message.row
            outline.start = outline.start or row.time
            if history.is_compaction(row):
                compactions += 1
                outline.context_sizes.append(_boundary(message, compactions))
                last_request = None
            elif row.usage and not row.subagent:
                if last_request and last_request == row.usage.request_id:
                    outline.context_sizes.pop()
                outline.context_sizes.append(row.usage.context_size)
                last_request = row.usage.request_id
            if prompt := next((e for e in message.entries if e.kind is Kind.PROMPT), None):
                outline.prompts.append((message.id, prompt.text[:_PROMPT_CHARS]))
        outline.rewound = cursor.rewound()
        outline.prompts = [each for each in outline.prompts if each[0] not in outline.rewound]
        return outline

    def _main_lines(self) -> Iterator[Line]:
        return history.full(self.session, self.view.compaction)

    def _parts(self) -> Iterator[Part]:
        return _results_under_calls(self._in_file_order())

    def _in_file_order(self) -> Iterator[Part]:
        paths = filter(is_subagent, self.session.sidecar_paths) if self.view.tools else []
        waiting = sorted(((self._start_of(path), path) for path in paths), reverse=True)
        compactions = 0
        for message in messages.messages(self.session, self._main_lines(), None, Cursor()):
            row = message.row
            now = (row.time or "") if row.speaker or row.compaction else ""
            while waiting and waiting[-1][0] < now:
                yield self._subagent(waiting.pop()[1])
            if not row.subagent:
                compactions += history.is_compaction(row)
                yield from self._parts_of(message, compactions)
            elif self.view.tools:
                yield Subagent(row.subagent, list(self._parts_of(message, None)))
        if not self.view.compaction:
            yield from (self._subagent(path) for _, path in reversed(waiting))

    def _start_of(self, path: str) -> str:
        opening = islice(History(self.session, path), 20)
        return next((row.time for line in opening for row in line.rows if row.time), "~")

    def _subagent(self, path: str) -> Subagent:
        its_messages = messages.messages(self.session, History(self.session, path), path, Cursor())
        parts = (part for message in its_messages for part in self._parts_of(message, None))
        return Subagent(messages.subagent_name(path), _results_under_calls(parts))

    def _parts_of(self, message: Message, compaction: int | None) -> Iterator[Text | Boundary]:
        if message.row.compaction:
            yield _boundary(message, compaction)
        for text in filter(self._is_shown, _texts_of(message)):
            yield text
            yield from self._full_output(text)

    def _is_shown(self, text: Text) -> bool:
        entry = text.entry
        if entry.kind is Kind.REPLY and not entry.text.strip():
            return False
        is_pasted = entry.image is not None and entry.kind is not Kind.RESULT
        return self.view.tools or entry.kind in _SPOKEN or is_pasted

    def _full_output(self, text: Text) -> Iterator[Text]:
        """A long result holds only its start, and names the file that has it all."""
        entry = text.entry
        if self._files and entry.kind is Kind.RESULT:
            named = _NAMED_FILE.search(entry.text, 0, 1000)
            if named and (path := self._files.get(named[1])):
                whole = self._file_text(path)
                whole.entry.call_id, whole.entry.tool = entry.call_id, entry.tool
                yield whole

    def _file_text(self, path: str) -> Text:
        _, file = self.session.files_at(path)[-1]
        pieces = _FilePieces(self.session, file.segments)
        entry = Entry(Kind.RESULT, "", subject=basename(path))
        return Text(messages.id_of_file(self.session, path), entry, None, pieces)


@dataclass
class _FilePieces:
    """A sidecar's text, read only when it is shown."""

    session: Session
    segments: list[Segment]

    def __iter__(self) -> Iterator[str]:
        return messages.text_pieces(self.session, self.segments)


def _texts_of(message: Message) -> list[Text]:
    """Join each long text's pieces."""
    texts: list[Text] = []
    pieces: list[str] = []
    for entry in message.entries:
        if not (entry.continued and texts):
            pieces = []
            texts.append(Text(message.id, entry, message.row.time, pieces))
        pieces.append(entry.text)
    return texts


def _boundary(message: Message, number: int | None) -> Boundary:
    facts = message.row.compaction or Compaction()
    return Boundary(number, facts.trigger, facts.tokens)


def _results_under_calls(parts: Iterable[Part]) -> Iterator[Part]:
    """Hold back what follows a call until its result comes: parallel calls end in any order."""
    held = _Held()
    for part in parts:
        if not held.absorb(part):
            yield from held.release()
            held.add(part)
    yield from held.release(everything=True)


class _Held:
    """The parts since the earliest call that may yet get a result."""

    def __init__(self) -> None:
        self._parts: deque[Part] = deque()
        self._calls: dict[str, Text] = {}
        self._subagents: dict[str, list[Part]] = {}
        self._chars = 0

    def absorb(self, part: Part) -> bool:
        """Put a result under its call, or a subagent's row with its others, if those are held."""
        if isinstance(part, Text) and part.entry.kind is Kind.RESULT:
            if call := self._calls.get(part.entry.call_id or ""):
                call.results.append(part)
                self._chars += part.length
                return True
        elif isinstance(part, Subagent) and isinstance(part.parts, list):
            rows = self._subagents.get(part.name)
            if rows is not None and len(rows) < _MOST_PARTS_HELD:
                rows += part.parts
                return True
        return False

    def add(self, part: Part) -> None:
        self._parts.append(part)
        if isinstance(part, Text):
            self._chars += part.length
            if part.entry.kind is Kind.CALL and part.entry.call_id:
                self._calls[part.entry.call_id] = part
        elif isinstance(part, Subagent) and isinstance(part.parts, list):
            self._subagents[part.name] = part.parts

    def release(self, *, everything: bool = False) -> Iterator[Part]:
        while self._parts and (everything or not self._must_wait(self._parts[0])):
            part = self._parts.popleft()
            if isinstance(part, Text):
                self._calls.pop(part.entry.call_id or "", None)
                self._chars -= sum(text.length for text in (part, *part.results))
            elif isinstance(part, Subagent) and isinstance(part.parts, list):
                self._subagents.pop(part.name, None)
                part.parts = _results_under_calls(part.parts)
            yield part

    def _must_wait(self, first: Part) -> bool:
        if len(self._parts) > _MOST_PARTS_HELD or self._chars > _MOST_CHARS_HELD:
            return False
        if not isinstance(first, Text) or first.entry.kind is not Kind.CALL:
            return False
        return bool(first.entry.call_id) and not first.results
