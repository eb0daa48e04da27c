"""What a client tells its hook."""

import os
import time

from archiver.errors import ArchiverError
from archiver.system import native, quick_json
from archiver.system.text import well_formed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PRE_COMPACT = "PreCompact"
SESSION_START = "SessionStart"
SESSION_END = "SessionEnd"
STOP = "Stop"
SUBAGENT_STOP = "SubagentStop"
EVENTS = (PRE_COMPACT, SESSION_END, SESSION_START, STOP, SUBAGENT_STOP)
FIGURES = ("token_count", "context_window_size", "usage_percent", "auto_compact_threshold")

MAX_PAYLOAD_SIZE = 32 << 20
_READ_SECONDS = 5


class Event:
    """A hook call, read from the fields that most clients send. A plugin may change any attribute.

    A field of the wrong type counts as absent: no oddity is a reason to lose a transcript.
    """

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self.name = _known_name(self._text("hook_event_name"))
        self.given_name = self.name
        # The project that the client runs the hook for, if it says.
        self.project: str | None = None
        self.trigger = (self._text("trigger", 64) or "").strip().lower() or None
        self.source = self._text("source")
        self.cwd = self._text("cwd") or None
        self.model = self._text("model") or None
        self.agent_id = self._text("agent_id", 200) or None
        self.custom_instructions = self._text("custom_instructions", 100_000)
        self.transcript_path = _full_path(fields.get("transcript_path"))
        stem = os.path.splitext(os.path.basename(well_formed(self.transcript_path)))[0]
        self.names_its_session = bool(self._text("session_id"))
        self.session_id = self._text("session_id") or stem[:4096]
        self.figures = _figures(fields)

    def _text(self, name: str, limit: int = 4096) -> str | None:
        value = self._fields.get(name)
        return well_formed(value[:limit]) if isinstance(value, str) else None


def _known_name(given: str | None) -> str:
    name = (given or "").strip() or PRE_COMPACT
    return next((known for known in EVENTS if known.lower() == name.lower()), name)


def _full_path(given: object) -> str:
    if not given or not isinstance(given, str) or "\0" in given:
        return ""
    return os.path.abspath(os.path.expanduser(given))


def _figures(fields: dict[str, Any]) -> dict[str, float | None]:
    figures = {name: _figure(fields.get(name)) for name in FIGURES}
    window = fields.get("context_window")
    if figures["context_window_size"] is None and isinstance(window, dict):
        figures["context_window_size"] = _figure(window.get("context_window_size"))
    return figures


def _figure(value: object) -> float | None:
    if isinstance(value, str):  # as a shell script's `jq --arg` writes it
        try:
            value = float(value)
        except ValueError:
            return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2**53:
        return None
    return int(value) if value == int(value) else value


def parse(data: bytes) -> dict[str, Any]:
    try:
        fields = quick_json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = error if data.strip() else "it is empty"
        raise ArchiverError(f"the payload on stdin is not JSON: {cause}") from None
    if not isinstance(fields, dict):
        raise ArchiverError("the payload on stdin is not a JSON object")
    return fields


def read(descriptor: int) -> dict[str, Any]:
    """Read a payload from a stream that may never be closed."""
    deadline = time.monotonic() + _READ_SECONDS
    data = bytearray()
    while time.monotonic() < deadline:
        if not (block := native.read_available(descriptor, deadline - time.monotonic())):
            break
        data += block
        if len(data) > MAX_PAYLOAD_SIZE:
            raise ArchiverError(f"the payload is over the limit of {MAX_PAYLOAD_SIZE >> 20} MiB")
        if len(data) < 1 << 20 and block.rstrip().endswith(b"}"):
            try:
                return parse(bytes(data))
            except ArchiverError:
                continue
    return parse(bytes(data))
