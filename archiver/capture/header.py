"""What is known of a capture, apart from its bytes. The hook imports this."""

import os

from archiver.agents.names import DEFAULT_AGENT
from archiver.system import quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any, dataclass_transform

    from archiver.capture.tickets import CapturedFile
else:

    def dataclass_transform(**options):
        return lambda unchanged: unchanged


_NAMES_IN_TICKETS = {"capture_id": "nonce", "environment_url": "extra_url"}


@dataclass_transform(kw_only_default=True)
class _Record:
    """Like a dataclass, whose import would double the hook's time."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)


class Header(_Record):
    """A ticket's first line is this, as JSON."""

    agent: str = DEFAULT_AGENT
    session_id: str
    transcript_path: str
    user: str
    project: str | None
    time: int
    capture_id: str
    """The end of the snapshot's id, by which a second sealing finds the first."""
    event: str
    parts: Sequence[CapturedFile] = ()
    began: int = 0
    ended: int = 0
    """Times of `perf_counter_ns` around the moment at which the files were measured."""
    trigger: str | None = None
    cwd: str | None = None
    agent_id: str | None = None
    custom_instructions: str | None = None
    figures: Mapping[str, float | None] | None = None
    hook_folder: str | None = None
    """The project that the client ran the hook for."""
    destinations: Sequence[str] = ()
    """The ids of those that were in force. Sealing decides which of them get the snapshot."""
    environment_url: str | None = None
    secrets: Sequence[str] = ()
    """Fingerprints of the secrets in the environment. Sealing keeps those that the rows hold."""
    pinned_user: str | None = None
    """ARCHIVER_USER, if it was set."""
    is_copy: bool = False
    """True for a file that is not the client's own, and may be older than what is stored."""
    is_awaited: bool = False
    """True if the hook waits for the upload, so that a checkpoint must go at once."""
    awaits_late_rows: bool = False
    """True if the hook could not hand the open transcript over, so sealing must open it."""
    is_dated: bool = False
    """True for a file whose name has the time at which it was copied."""
    is_named: bool = False
    """True if the user gave this very file to `save`."""

    def replace(self, **changes: Any) -> Header:
        return Header(**vars(self) | changes)

    def to_line(self, parts: list[dict[str, object]]) -> bytes:
        """`parts` have the fields of `CapturedFile`, which is too slow for the hook to import."""
        record = {_NAMES_IN_TICKETS.get(name, name): value for name, value in vars(self).items()}
        return quick_json.dumps(record | {"parts": parts}).encode() + b"\n"

    @classmethod
    def of_record(cls, record: dict[str, Any]) -> Header:
        """Raise ValueError if a field that has no default is missing."""
        from annotationlib import Format, get_annotations

        fields = get_annotations(cls, format=Format.FORWARDREF)  # their types are not imported
        names = {name: _NAMES_IN_TICKETS.get(name, name) for name in fields}
        header = cls(**{name: record[key] for name, key in names.items() if key in record})
        if missing := [name for name in names if not hasattr(header, name)]:
            raise ValueError(f"it has no {missing[0]}")
        return header


def new_capture_id() -> str:
    return os.urandom(4).hex()
