"""One session as the tables' rows."""

from collections.abc import Iterable, Iterator

from archiver.agents.names import is_subagent
from archiver.agents.rows import Kind
from archiver.reading import messages
from archiver.reading.history import History
from archiver.reading.messages import Cursor, Message
from archiver.reading.session import Session
from archiver.reading.tallying import Tally
from archiver.upkeep.export.tables import CompactionRow, MessageRow, SessionRow

_MOST_HELD_BYTES = 16 << 20


def message_ids(session: Session) -> set[str]:
    paths = [None, *filter(is_subagent, session.sidecar_paths)]
    return {message.id for path in paths for message in _messages(session, path, Cursor())}


def _messages(session: Session, path: str | None, cursor: Cursor) -> Iterator[Message]:
    return messages.messages(session, History(session, path), path, cursor)


class Flattening:
    """Gives a session's messages, and after those its other rows."""

    def __init__(self, session: Session, copied: set[str], forked_from: list[str]) -> None:
        """`copied` has the ids of the messages that count for the sessions it was forked from."""
        self._session, self._copied, self._forked_from = session, copied, forked_from
        self._id = session.newest.manifest.session_id
        self._all, self._own, self._cursor = Tally(), Tally(), Cursor()
        self._rewound: set[str] = set()
        self._anchors: list[str] = []
        self._position = 0

    def message_rows(self) -> Iterator[MessageRow]:
        session = self._session
        for message in self._main_messages():
            yield from self._rows_of(message, message.row.subagent)
        for path in session.sidecar_paths:
            if is_subagent(path):
                for message in _messages(session, path, Cursor()):
                    yield from self._rows_of(message, messages.subagent_name(path))
            elif messages.is_text_file(path):
                yield from self._rows_of_file(path)

    def _main_messages(self) -> Iterable[Message]:
        """Only the end shows what was rewound, so a session too large to hold is read twice."""
        session, found = self._session, _messages(self._session, None, self._cursor)
        _, transcript = session.files_at(None)[-1]
        if transcript.size < _MOST_HELD_BYTES:
            held = list(found)
            self._rewound = self._cursor.rewound()
            return held
        for _ in found:
            continue
        self._rewound = self._cursor.rewound()
        return _messages(session, None, Cursor())

    def _rows_of(self, message: Message, subagent: str | None) -> Iterator[MessageRow]:
        row, was_silent = message.row, not self._all.first_ns
        moment = self._all.add(self._session, message, is_main=not subagent)
        # A fork starts with its parent's first message, or at one of its compactions.
        is_opening = not self._anchors or (was_silent and self._all.first_ns)
        if not subagent and (is_opening or row.compaction or row.is_summary):
            self._anchors.append(message.id)
        if message.id in self._copied:
            return
        if self._copied:
            self._own.add(self._session, message, is_main=not subagent)
        model, tokens = (row.usage.model, row.usage.context_size) if row.usage else (None, None)
        for entry in message.entries:
            self._position += 1
            yield MessageRow(
                self._id,
                message.id,
                self._position,
                moment // 1000,
                entry.kind,
                entry.text,
                entry.tool,
                entry.call_id,
                entry.failed,
                [edit.path for edit in entry.edits] if entry.edits else None,
                subagent,
                message.id in self._rewound,
                model,
                tokens,
            )

    def _rows_of_file(self, path: str) -> Iterator[MessageRow]:
        session, moment = self._session, self._all.last_ns // 1000
        message = messages.id_of_file(session, path)
        for text in messages.text_pieces(session, session.files_at(path)[-1][1].segments):
            self._position += 1
            yield MessageRow(self._id, message, self._position, moment, Kind.RESULT, text)

    def compaction_rows(self) -> Iterator[CompactionRow]:
        for number, each in enumerate(self._all.compactions, 1):
            if each.message not in self._copied:
                facts = each.time_ns // 1000, each.trigger, each.tokens, each.percent
                yield CompactionRow(self._id, each.message, number, *facts)

    def session_row(self) -> SessionRow:
        manifest, own = self._session.described, self._own if self._copied else self._all
        requests = {request.mark: request for request in reversed(list(own.requests()))}.values()
        return SessionRow(
            session_id=self._id,
            agent=manifest.agent,
            title=manifest.title,
            project=manifest.project,
            git_branch=self._cursor.git_branch,
            started=self._all.first_ns // 1000 or None,
            last_active=self._all.last_ns // 1000 or None,
            prompts=sum(message not in self._rewound for message in own.prompts),
            compactions=len(own.compactions),
            input_tokens=sum(request.read for request in requests),
            output_tokens=sum(request.written for request in requests),
            size=manifest.size,
            forked_from=self._forked_from,
            anchors=self._anchors,
        )
