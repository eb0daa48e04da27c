"""Where Codex keeps its rollouts. The hook imports this, so it loads nothing slow."""

import os

from archiver.system import disk, quick_json
from archiver.system.paths import with_slashes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_ID_START, _ID_LENGTH = len("rollout-2027-01-04T09-30-00-"), 36
_MOST_HEADER_SIZE = 1 << 20


def config_folder() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))


def config_folder_of(transcript: str) -> str | None:
    for name in ("/sessions/", "/archived_sessions/"):
        if (index := with_slashes(transcript).rfind(name)) >= 0:
            return transcript[:index]
    return None


def rollouts(config: str, on_error: Callable[[OSError], object] | None = None) -> Iterator[str]:
    for root in (os.path.join(config, "sessions"), os.path.join(config, "archived_sessions")):
        if not os.path.exists(root):
            continue
        for folder, _, names in os.walk(root, onerror=on_error):
            for name in names:
                if name.startswith("rollout-") and name.endswith(".jsonl"):
                    yield os.path.join(folder, name)


def id_in_name(path: str) -> str:
    return os.path.basename(path)[_ID_START : _ID_START + _ID_LENGTH]


def newest_rollout(config: str, thread_id: str) -> str | None:
    """A revert starts another file for the same thread."""
    own = (path for path in rollouts(config) if id_in_name(path) == thread_id)
    return max(own, key=os.path.getmtime, default=None)


def header_of(path: str) -> dict[str, Any]:
    """Return a rollout's `session_meta`, or nothing if the file is no rollout."""
    with open(disk.open_regular(path), "rb") as file:
        line = file.readline(_MOST_HEADER_SIZE).strip() or file.readline(_MOST_HEADER_SIZE)
    try:
        row = quick_json.loads(line) if b'"session_meta"' in line else None
    except ValueError, RecursionError:
        return {}
    if isinstance(row, dict) and row.get("type") == "session_meta":
        header = row.get("payload")
        if isinstance(header, dict) and isinstance(header.get("id"), str):
            return header
    return {}
