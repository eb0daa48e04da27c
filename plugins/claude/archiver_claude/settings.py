"""The client's settings.json."""

import os
import sys
from contextlib import suppress

from archiver.agents.event import EVENTS, SESSION_END
from archiver.agents.hook import TIMEOUT_SECONDS
from archiver.agents.hook_file import HookFile
from archiver.agents.names import DEFAULT_AGENT
from archiver.errors import ArchiverError
from archiver.system import disk, native
from archiver_claude import paths

_SESSION_END_DEFAULT_SECONDS = 1.5


class ClaudeSettings(HookFile):
    """One of Claude Code's settings files."""

    events = EVENTS
    prefers_git_bash = True


def path_for(project: str | None) -> str:
    if project:
        return os.path.join(project, ".claude", "settings.local.json")
    return os.path.join(paths.config_folder(), "settings.json")


def shared_path(project: str) -> str:
    return os.path.join(project, ".claude", "settings.json")


def managed_paths() -> list[str]:
    name = "claude-code" if sys.platform == "linux" else "ClaudeCode"
    folder = native.system_settings_folder(name)
    extras = os.path.join(folder, "managed-settings.d")
    names = (name for name in disk.names_in(extras) if name.endswith(".json"))
    return [
        os.path.join(folder, "managed-settings.json"),
        *(os.path.join(extras, n) for n in names),
    ]


def readable(candidates: list[str]) -> list[HookFile]:
    """The client takes nothing from a file that it cannot parse."""
    found: list[HookFile] = []
    for path in candidates:
        with suppress(ArchiverError, OSError):
            found.append(ClaudeSettings(DEFAULT_AGENT, path))
    return found


def why_hooks_are_off(project: str) -> str | None:
    """Only the managed settings can turn off a managed hook. Of the others, the nearest wins."""
    managed = readable(managed_paths())
    is_managed = any(file.is_registered for file in managed)
    others = [] if is_managed else [path_for(None), shared_path(project), path_for(project)]
    if deciding := _turned_on_by("disableAllHooks", readable(others) + managed):
        return f"`disableAllHooks` in {deciding} turns the hook off"
    if not is_managed and (deciding := _turned_on_by("allowManagedHooksOnly", managed)):
        return (
            f"`allowManagedHooksOnly` in {deciding} turns the hook off; "
            "ask whoever manages this machine to register it there"
        )
    return None


def _turned_on_by(name: str, files: list[HookFile]) -> str | None:
    last = next((file for file in reversed(files) if file.setting(name) is not None), None)
    return last.path if last and last.setting(name) is True else None


def seconds_allowed(event: str) -> float:
    """Return the time after which the client will kill this event's hook."""
    files = [path_for(None), *managed_paths()]
    if project := paths.hook_project():
        files += [path_for(project), shared_path(project)]
    default = _SESSION_END_DEFAULT_SECONDS if event == SESSION_END else TIMEOUT_SECONDS
    limits: list[float] = [TIMEOUT_SECONDS]
    for file in readable(files):
        with suppress(TypeError, ValueError):
            limits += [float(each.get("timeout", default)) for each in file.entries(event).values()]
    return min(limits)
