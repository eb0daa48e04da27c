"""Gemini CLI's hook calls."""

import os

import archiver
from archiver.system import disk
from archiver.system.span import Span
from archiver_gemini import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SCAN_SIZE = 4 << 20


class GeminiHook(archiver.AgentHook):
    """Gemini's half of the hook. It gives Gemini's events archiver's names."""

    def parse(self, payload: dict[str, Any]) -> archiver.Event | None:
        event = archiver.Event(payload)
        event.project = os.environ.get("GEMINI_PROJECT_DIR") or event.cwd
        if event.name == "AfterAgent":
            event.name = "Stop"
        elif event.name == "PreCompress" and event.trigger == "manual":
            event.name = "PreCompact"  # `auto` comes before every request, and means nothing
        elif event.name == "BeforeAgent" and _lacks_recall_note(event.transcript_path):
            event.name, event.source = "SessionStart", "compact"  # nothing fires after a compaction
        elif event.name not in ("SessionStart", "SessionEnd"):
            return None
        return event

    def find(self, path: str, session_id: str) -> str | None:
        if os.path.exists(path):
            return path
        # A resume leaves a stub with the same id for a moment.
        every = (path for folder in paths.project_folders() for path in paths.sessions_in(folder))
        own = (path for path in every if path.endswith(f"-{session_id[:8]}.jsonl"))
        return max(own, key=os.path.getsize, default=None)

    def project_of(self, transcript: str) -> str | None:
        return paths.owner_of(paths.project_folder_of(transcript))


def _lacks_recall_note(transcript: str) -> bool:
    """Tell whether no prompt since the last compaction has had the note put before it."""
    try:
        with open(disk.open_regular(transcript), "rb") as file:
            tail = Span.whole(file.fileno()).last(_SCAN_SIZE).read()
    except archiver.ArchiverError, OSError:
        return False
    summary = tail.rfind(f'"text":"{paths.STOCK_REPLY}"'.encode())
    end_of_copies = max(summary, tail.find(b'"removeIds"', summary))
    return summary >= 0 and tail.find(b"To search everything from before it", end_of_copies) < 0


HOOK = GeminiHook()
