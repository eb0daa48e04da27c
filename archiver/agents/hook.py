"""The half of an agent's plugin that runs in the hook, where there is no time to load pluggy."""

import os
import sys

from archiver.agents.event import SESSION_START, Event
from archiver.agents.names import DEFAULT_AGENT
from archiver.errors import ArchiverError
from archiver.system import quick_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TIMEOUT_SECONDS = 60
MAX_RECALL_CHARS = 10_000


class AgentHook:
    """Understands a client's hook calls. The defaults suit the fields that most clients send."""

    blocking_exit_code: int | None = None
    """The exit code that stops a compaction, if the client has one."""
    prefers_git_bash = False
    """True if on Windows the client runs commands in Git Bash where it can, not in PowerShell."""
    flushes_late = False
    """True if rows from before an automatic compaction may reach the file after its hook."""

    def parse(self, payload: dict[str, Any]) -> Event | None:
        """Return what has happened, or None if it is of no interest."""
        return Event(payload)

    def reply(self, event: Event, to_user: str | None, to_model: str | None) -> str:
        """Return what to print at a session's start."""
        reply: dict[str, object] = {}
        if to_user:
            reply["systemMessage"] = to_user
        if to_model:
            name = event.given_name or SESSION_START
            reply["hookSpecificOutput"] = {"hookEventName": name, "additionalContext": to_model}
        return quick_json.dumps(reply) if reply else ""

    def find(self, path: str, session_id: str) -> str | None:
        """Return where a session's transcript is now. `path` is where it was, or is empty."""
        return path if os.path.exists(path) else None

    def project_of(self, transcript: str) -> str | None:
        """Return the folder that a session began in, without reading much."""
        return None

    def subagent_file(self, event: Event, transcript: str) -> tuple[str, str] | None:
        """Return the sidecar's name, and the file, of the subagent that is compacting."""
        return None

    def seconds_allowed(self, event_name: str) -> float:
        """Return the time after which the client kills the hook."""
        return TIMEOUT_SECONDS


def package_of(agent: str) -> str:
    return "archiver_claude" if agent == DEFAULT_AGENT else f"archiver_{agent.replace('-', '_')}"


def load(agent: str) -> AgentHook:
    """Return the `HOOK` of the module `archiver_AGENT.hook`."""
    module = f"{package_of(agent)}.hook"
    try:
        __import__(module)
    except ModuleNotFoundError as error:
        raise ArchiverError(f"the agent {agent!r} has no hook here: {error}") from None
    hook: AgentHook = sys.modules[module].HOOK
    return hook
