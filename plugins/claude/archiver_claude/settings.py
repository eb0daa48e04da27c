"""The client's settings.json."""

import os

from archiver.agents.event import EVENTS, SESSION_END
from archiver.agents.hook import TIMEOUT_SECONDS
from archiver.agents.hook_file import HookFile
from archiver.agents.names import DEFAULT_AGENT
from archiver.errors import ArchiverError
from archiver_claude import paths

_SESSION_END_DEFAULT_SECONDS = 1.5


class Settings(HookFile):
    events = EVENTS


def path_for(project: str | None) -> str:
    if project:
        return os.path.join(project, ".claude", "settings.local.json")
    return os.path.join(paths.config_folder(), "settings.json")


def seconds_allowed(event: str) -> float:
    """Return the time after which the client will kill this event's hook."""
    files = [path_for(None)]
    if project := paths.hook_project():
        files += [path_for(project), os.path.join(project, ".claude", "settings.json")]
    default = _SESSION_END_DEFAULT_SECONDS if event == SESSION_END else TIMEOUT_SECONDS
    limits: list[float] = [TIMEOUT_SECONDS]
    for path in files:
        try:
            entries = Settings(DEFAULT_AGENT, path).entries(event).values()
            limits += [float(entry.get("timeout", default)) for entry in entries]
        except (ArchiverError, OSError, TypeError, ValueError):
            continue  # the client cannot have taken a limit from it either
    return min(limits)
