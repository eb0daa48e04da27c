"""Codex's hook calls."""

import os

import archiver
from archiver_codex import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SESSION_END_SECONDS = 3
"""The most that Codex allows."""


class CodexHook(archiver.AgentHook):
    """Codex's half of the hook."""

    def parse(self, payload: dict[str, Any]) -> archiver.Event | None:
        event = archiver.Event(payload)
        if not event.transcript_path:  # as with --ephemeral
            return None
        event.project = event.cwd
        if event.agent_id and paths.id_in_name(event.transcript_path) == event.agent_id:
            # The payload names the subagent's file, which is saved with the session's own.
            config = paths.config_folder_of(event.transcript_path) or paths.config_folder()
            event.transcript_path = paths.newest_rollout(config, event.session_id) or ""
            event.project = None
        return event

    def find(self, path: str, session_id: str) -> str | None:
        if os.path.exists(path):
            return path
        return paths.newest_rollout(paths.config_folder(), session_id)

    def project_of(self, transcript: str) -> str | None:
        try:
            folder = paths.header_of(transcript).get("cwd")
        except OSError:
            return None
        return folder if isinstance(folder, str) else None

    def subagent_file(self, event: archiver.Event, transcript: str) -> tuple[str, str] | None:
        config = paths.config_folder_of(transcript) or paths.config_folder()
        path = paths.newest_rollout(config, event.agent_id or "")
        return (f"subagents/{os.path.basename(path)}", path) if path else None

    def seconds_allowed(self, event_name: str) -> float:
        if event_name == "SessionEnd":
            return SESSION_END_SECONDS
        return super().seconds_allowed(event_name)


HOOK = CodexHook()
