"""Messages that are typed while the model works. Some clients record them only in their queue."""

from collections import deque
from typing import NamedTuple

import msgspec

from archiver.agents.rows import Kind, Row
from archiver.system.lenient_json import decode
from archiver_claude import blocks, rows
from archiver_claude.translation import translate

_MOST_REMEMBERED = 100


class _Queued(NamedTuple):
    """A message that the user typed while the model was working."""

    time: str | None
    words: str
    content: msgspec.Raw


class QueueAwareParser:
    """Reads one file's lines in order, and adds the queued messages that no other row holds."""

    def __init__(self) -> None:
        self._waiting: deque[_Queued] = deque(maxlen=_MOST_REMEMBERED)
        self._taken: deque[_Queued] = deque(maxlen=_MOST_REMEMBERED)
        self._recorded: deque[str] = deque(maxlen=_MOST_REMEMBERED)

    def parse(self, line: bytes) -> list[Row]:
        found: list[Row] = []
        for own in rows.parse(line):
            if own.type == "queue-operation":
                self._operate(own)
            elif own.attachment and own.attachment.type == "queued_command":
                self._recorded.append(_words(own.attachment.prompt))
            elif (self._taken or self._recorded) and own.message and not own.is_sidechain:
                if own.type == "assistant":  # the model has now been given all that was taken
                    found += self._unrecorded()
                else:
                    self._recorded.append(_words(own.message.content))
            found += translate(own)
        return found

    def _operate(self, own: rows.ClientRow) -> None:
        message = _Queued(own.timestamp, _words(own.content), own.content.copy())
        if own.operation == "enqueue":
            self._waiting.append(message)
        elif own.operation == "popAll":  # the user took them back
            self._waiting.clear()
        else:
            meant = (each for each in self._waiting if message.words in ("", each.words))
            if waiting := next(meant, None):
                self._waiting.remove(waiting)
            if own.operation == "remove" and own.reason in (None, "absorbed_mid_turn"):
                self._taken.append(waiting or message)

    def _unrecorded(self) -> list[Row]:
        found = [
            Row(
                id=f"queued {message.time} {len(message.content)}",
                time=message.time,
                entries=list(blocks.entries(message.content, Kind.PROMPT)),
            )
            for message in self._taken
            if message.words and not any(message.words in words for words in self._recorded)
        ]
        self._taken.clear()
        self._recorded.clear()
        return found


def _words(content: msgspec.Raw) -> str:
    return "".join(decode(block.text, str) or "" for block in blocks.blocks_in(content))
