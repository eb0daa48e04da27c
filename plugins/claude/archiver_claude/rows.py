"""The client's own rows, read as far as each line allows."""

import json
import re
from functools import cache
from typing import Any, get_args

import msgspec

from archiver.system.lenient_json import UNREADABLE, decode
from archiver.system.span import MAX_LINE_SIZE

ABSENT = msgspec.Raw(b"null")
_ROW_START = re.compile(r'\{\s*"(?:parentUuid|type|uuid)"')
_MAX_FALSE_STARTS = 16


class Tokens(msgspec.Struct, gc=False):
    """The counts of one request, as the API gives them."""

    type: str | None = None
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None

    @property
    def read(self) -> int:
        cached = (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)
        return (self.input_tokens or 0) + cached

    @property
    def written(self) -> int:
        return self.output_tokens or 0


class ClientUsage(Tokens):
    """The sum of its iterations, if it has any."""

    iterations: list[Tokens] | None = None


class ClientMessage(msgspec.Struct, gc=False):
    """A row's `message`."""

    id: str | None = None
    model: str | None = None
    content: msgspec.Raw = ABSENT
    usage: ClientUsage | None = None


class CompactMetadata(msgspec.Struct, rename="camel", gc=False):
    """What a boundary row says of its compaction."""

    trigger: str | None = None
    pre_tokens: int | None = None


class Origin(msgspec.Struct, gc=False):
    """Who sent a message: the user, another agent or a task."""

    kind: str | None = None


class Attachment(msgspec.Struct, rename="camel", gc=False):
    """What the client added to the conversation. Each `type` uses a few fields."""

    type: str | None = None
    prompt: msgspec.Raw = ABSENT
    snapshot: msgspec.Raw = ABSENT
    origin: Origin | None = None
    command_mode: str | None = None
    is_meta: bool | None = None
    content: msgspec.Raw = ABSENT
    stderr: msgspec.Raw = ABSENT
    blocking_error: msgspec.Raw = ABSENT
    message: msgspec.Raw = ABSENT
    hook_name: str | None = None
    filename: str | None = None
    condition: str | None = None
    reason: str | None = None


class AgentProgress(msgspec.Struct, rename="camel", gc=False):
    """A subagent's row, as some versions copy it into the parent's file."""

    type: str | None = None
    agent_id: str | None = None
    message: msgspec.Raw = ABSENT


class ClientRow(msgspec.Struct, rename="camel", gc=False):
    """The fields that archiver reads. Large ones stay undecoded until they are wanted."""

    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    git_branch: str | None = None
    timestamp: str | None = None
    cwd: str | None = None
    slug: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    message: ClientMessage | None = None
    attachment: Attachment | None = None
    compact_metadata: CompactMetadata | None = None
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    origin: Origin | None = None
    prompt_source: str | None = None
    is_api_error_message: bool | None = None
    tool_use_result: msgspec.Raw = ABSENT
    data: AgentProgress | None = None
    content: msgspec.Raw = ABSENT
    error: msgspec.Raw = ABSENT
    hook_errors: msgspec.Raw = ABSENT
    operation: str | None = None
    reason: str | None = None

    @property
    def is_boundary(self) -> bool:
        return self.subtype == "compact_boundary"

    @property
    def usage(self) -> ClientUsage | None:
        """Return what the API reported for this reply, if it is a real one."""
        message = self.message
        if self.type != "assistant" or not message or message.model == "<synthetic>":
            return None
        usage = message.usage
        return usage if usage and 0 < usage.read + usage.written < 2**40 else None


# Not strict, since a proxy may give a count as 10.0 or "10".
_decode_row = msgspec.json.Decoder(ClientRow, strict=False).decode


def parse(line: bytes) -> list[ClientRow]:
    """Return the rows on a line: one, as a rule, but a crash can tear them or join them."""
    try:
        return [_decode_row(line)]
    except UNREADABLE:
        return _salvage(line) if len(line) < MAX_LINE_SIZE else []


def _salvage(line: bytes) -> list[ClientRow]:
    # Latin-1 gives a character for each byte, so positions in the text are those in the line.
    text = line.decode("latin-1")
    find_end = json.JSONDecoder(strict=False, object_pairs_hook=lambda pairs: None).raw_decode
    rows: list[ClientRow] = []
    start, false_starts = text.find("{"), 0
    while start >= 0 and false_starts < _MAX_FALSE_STARTS:
        try:
            _, end = find_end(text, start)
        except ValueError, RecursionError:
            false_starts += 1
            match = _ROW_START.search(text, start + 1)
            start = match.start() if match else -1
        else:
            rows.append(_lenient(line[start:end], ClientRow))
            start = text.find("{", end)
    return rows


def _lenient[Record: msgspec.Struct](data: bytes | msgspec.Raw, kind: type[Record]) -> Record:
    """Decode field by field, so that one of an unexpected type costs only itself."""
    given, values = decode(data, dict[str, msgspec.Raw]) or {}, {}
    for field in _fields_of(kind):
        if raw := given.get(field.encode_name):
            value = decode(raw, field.type)
            inner: Any = next(iter(get_args(field.type)), object)
            if value is None and isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                value = _lenient(raw, inner)
            values[field.name] = field.default if value is None else value
    return kind(**values)


_fields_of = cache(msgspec.structs.fields)
