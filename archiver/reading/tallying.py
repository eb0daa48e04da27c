"""What a session adds up to: its prompts, requests and compactions, each with its time."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from archiver.agents import figures
from archiver.agents.activity import time_ns
from archiver.agents.branches import MARK_SIZE, mark_of
from archiver.agents.rows import Compaction, Kind, Speaker, Usage
from archiver.format import keys
from archiver.reading.messages import Message
from archiver.reading.session import Session

_REQUEST, _TIME = struct.Struct(f"<{MARK_SIZE}sqqq"), struct.Struct("<q")
_MOST_OPEN_REQUESTS = 64


class ModelRequest(NamedTuple):
    """One request to the model. Its mark is the same in a fork that copied it."""

    mark: bytes
    time_ns: int
    read: int
    written: int


class PastCompaction(msgspec.Struct, array_like=True):
    """A compaction of the main conversation, whether or not a hook saw it."""

    message: str
    time_ns: int
    trigger: str | None
    tokens: int | None
    percent: float | None


class Tally(msgspec.Struct, array_like=True):
    """A session's figures so far. It holds no text, and the long lists are packed."""

    compactions: list[PastCompaction] = []
    prompts: list[str] = []
    """The ids of the messages with the user's words."""
    first_ns: int = 0
    last_ns: int = 0
    packed_times: bytearray = bytearray()
    packed_requests: bytearray = bytearray()
    open_requests: dict[str, int] = {}
    """By id, where the latest are packed: a streamed reply repeats its usage on each row."""

    def add(self, session: Session, message: Message, *, is_main: bool) -> int:
        """Count a message, and return its time. One that has none takes its snapshot's."""
        row = message.row
        moment = time_ns(row.time)
        if not 0 < moment < 2**63:
            moment = min(keys.time_of(message.snapshot_id), 2**63 - 1)
        is_said = row.speaker is Speaker.MODEL or row.compaction is not None
        if not is_said and Kind.PROMPT in [entry.kind for entry in message.entries]:
            self.prompts.append(message.id)
            is_said = True
        if is_said:
            self.first_ns = min(self.first_ns or moment, moment)
            self.last_ns = max(self.last_ns, moment)
            self.packed_times += _TIME.pack(moment)
        if row.usage:
            self._add_request(message, row.usage, moment)
        if is_main and row.compaction:
            self.compactions.append(_past(session, message, row.compaction, moment))
        return moment

    def times(self) -> Iterator[int]:
        """Yield the time of each prompt, reply and compaction."""
        return (moment for (moment,) in _TIME.iter_unpack(self.packed_times))

    def requests(self) -> Iterator[ModelRequest]:
        return map(ModelRequest._make, _REQUEST.iter_unpack(self.packed_requests))

    def _add_request(self, message: Message, usage: Usage, moment: int) -> None:
        row, packed, request_id = message.row, self.packed_requests, usage.request_id
        if request_id in self.open_requests:
            start = self.open_requests[request_id]
            mark = bytes(packed[start : start + MARK_SIZE])
        else:
            start = len(packed)
            is_dated = row.time and request_id
            mark = mark_of(row.id or (f"{row.time} {request_id}" if is_dated else message.id))
        packed[start : start + _REQUEST.size] = _REQUEST.pack(
            mark, moment, usage.read, usage.written
        )
        if request_id:
            self.open_requests[request_id] = start
            if len(self.open_requests) > _MOST_OPEN_REQUESTS:
                del self.open_requests[next(iter(self.open_requests))]


def _past(session: Session, message: Message, given: Compaction, moment: int) -> PastCompaction:
    windows = {
        manifest.id: manifest.context_window_size
        for _, manifest in session.snapshots
        if manifest.context_window_size and not manifest.agent_id
    }
    earlier = [size for snapshot_id, size in windows.items() if snapshot_id < message.snapshot_id]
    window = earlier[-1] if earlier else next(iter(windows.values()), None)
    tokens = given.tokens if given.tokens and 0 < given.tokens < 2**53 else None
    percent = figures.usage_percent(tokens, window)
    return PastCompaction(message.id, moment, given.trigger, tokens, percent)
