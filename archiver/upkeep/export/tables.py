"""The tables' columns, and their rows as Parquet."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow
import pyarrow.parquet

SESSIONS, MESSAGES, COMPACTIONS = "sessions", "messages", "compactions"


class SessionRow(NamedTuple):
    """A row of `sessions/`. Its counts leave out what a fork copied."""

    session_id: str
    agent: str
    title: str | None
    project: str | None
    git_branch: str | None
    started: int | None
    last_active: int | None
    prompts: int
    compactions: int
    input_tokens: int
    output_tokens: int
    size: int
    forked_from: list[str]
    anchors: list[str]


class MessageRow(NamedTuple):
    """A row of `messages/`: one text of a message, or one piece of a long one."""

    session_id: str
    message: str
    position: int
    time: int
    kind: str
    text: str
    tool: str | None = None
    call_id: str | None = None
    failed: bool = False
    files: list[str] | None = None
    subagent: str | None = None
    rewound: bool = False
    model: str | None = None
    context_tokens: int | None = None


class CompactionRow(NamedTuple):
    """A row of `compactions/`."""

    session_id: str
    message: str
    number: int
    time: int
    trigger: str | None
    tokens: int | None
    usage_percent: float | None


_TIME = pyarrow.timestamp("us", tz="UTC")
_TYPES = {
    **dict.fromkeys(["started", "last_active", "time"], _TIME),
    **dict.fromkeys(["prompts", "compactions", "size", "position", "number"], pyarrow.int64()),
    **dict.fromkeys(["input_tokens", "output_tokens", "context_tokens", "tokens"], pyarrow.int64()),
    **dict.fromkeys(["forked_from", "anchors", "files"], pyarrow.list_(pyarrow.string())),
    **dict.fromkeys(["failed", "rewound"], pyarrow.bool_()),
    "usage_percent": pyarrow.float64(),
}
COLUMNS = {
    SESSIONS: SessionRow._fields,
    MESSAGES: MessageRow._fields,
    COMPACTIONS: CompactionRow._fields,
}


def encode(table: str, rows: Sequence[tuple[object, ...]]) -> bytes:
    names = COLUMNS[table]
    columns = list(zip(*rows, strict=True)) or [()] * len(names)
    arrays = [
        pyarrow.array(column, _TYPES.get(name, pyarrow.string()))
        for name, column in zip(names, columns, strict=True)
    ]
    sink, others = pyarrow.BufferOutputStream(), [name for name in names if name != "text"]
    pyarrow.parquet.write_table(
        pyarrow.Table.from_arrays(arrays, names=list(names)),
        sink,
        compression="zstd",
        use_dictionary=others,
        write_statistics=others,
    )
    return bytes(sink.getvalue())


def read_sessions(data: bytes) -> list[SessionRow]:
    table = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
    columns = [
        column.cast(pyarrow.int64()) if column.type == _TIME else column for column in table.columns
    ]
    return [SessionRow(*row) for row in zip(*(each.to_pylist() for each in columns), strict=True)]
