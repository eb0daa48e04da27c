"""Claude Code's hook calls."""

import os

from archiver.agents.event import Event
from archiver.agents.hook import AgentHook
from archiver_claude import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class ClaudeHook(AgentHook):
    """Claude Code's half of the hook."""

    blocking_exit_code = 2
    flushes_late = True
    prefers_git_bash = True

    def parse(self, payload: dict[str, Any]) -> Event:
        event = Event(payload)
        event.project = paths.hook_project()
        return event

    def find(self, path: str, session_id: str) -> str | None:
        return paths.find_transcript(path, session_id)

    def project_of(self, transcript: str) -> str | None:
        return paths.project_of(transcript)

    def subagent_file(self, event: Event, transcript: str) -> tuple[str, str] | None:
        name = paths.subagent_file(transcript, event.agent_id or "")
        return (name, os.path.join(os.path.splitext(transcript)[0], name)) if name else None

    def seconds_allowed(self, event_name: str) -> float:
        from archiver_claude import settings

        return settings.seconds_allowed(event_name)


HOOK = ClaudeHook()
