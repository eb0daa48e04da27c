"""The hook's entries in the client's settings.json."""

import json
import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import Any

from archiver_claude import paths

from archiver.agents import event as payload
from archiver.errors import ArchiverError
from archiver.system import posix

TIMEOUT_SECONDS = 60
_SESSION_END_DEFAULT_SECONDS = 1.5

Json = dict[str, Any]


def settings_path(project: str | None = None) -> str:
    if project:
        return os.path.join(project, ".claude", "settings.local.json")
    return os.path.join(paths.config_folder(), "settings.json")


def program() -> str:
    """Return a shell command that runs archiver whatever the PATH, folder and PYTHONPATH are.

    Once the program is gone it exits 1 or 127, never the 2 that would block a compaction.
    """
    return shlex.join([sys.executable, "-EP", "-m", "archiver"])


def keep_out_of_git(project: str) -> None:
    """The hook's command has this user's own paths in it, which must not be committed."""
    import subprocess

    path = settings_path(project)
    folder, name = os.path.split(path)
    if shutil.which("git"):
        listing = ["git", "-C", project, "-c", "core.fsmonitor=", "ls-files", "--", path]
        if subprocess.run(listing, capture_output=True, check=False).stdout:
            raise ArchiverError(
                f"git tracks {path}, and the hook's command has your own paths in it; "
                f"run `git rm --cached .claude/{name}`, or leave out --scope project"
            )
    ignore_file = os.path.join(folder, ".gitignore")
    if not os.path.exists(ignore_file):
        posix.make_folder(folder)
        posix.write_file(ignore_file, [f"{name}\n.gitignore\n".encode()], mode=0o644)
    elif name.encode() not in (before := posix.read_file(ignore_file, 1 << 20)).splitlines():
        line_end = b"\n" if before and not before.endswith(b"\n") else b""
        posix.write_file(ignore_file, [before, line_end, name.encode(), b"\n"], mode=0o644)


def why_it_cannot_run(entry: Json, *, is_users_own: bool) -> str | None:
    """Check an entry's program. A project's settings may be a stranger's, so none is run."""
    try:
        words = [word for word in shlex.split(_command(entry)) if not re.match(r"\w+=", word)]
    except ValueError:
        return None
    is_module = words[-3:] == ["-m", "archiver", "hook"] and len(words) <= 5
    if not is_module and words[1:] != ["hook"]:
        return None  # the user built a command of their own around it
    program_path = os.path.expandvars(os.path.expanduser(words[0]))
    if not shutil.which(program_path):
        return f"{words[0]} is gone"
    if is_module and is_users_own and program_path != sys.executable:
        import subprocess

        probe = [program_path, "-EP", "-c", "import archiver.__main__"]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            return f"archiver is no longer installed for {words[0]}"
    return None


class ClientSettings:
    """One settings file, of which only archiver's own entries are ever changed."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._original = posix.read_file(path, 64 << 20)
        except FileNotFoundError:
            self._original = b""
        self._values = self._parse()

    def _parse(self) -> Json:
        try:
            text = self._original.decode("utf-8-sig")
            values = json.loads(text, object_pairs_hook=_unique) if text.strip() else {}
        except json.JSONDecodeError as error:
            raise self._refusal(f"line {error.lineno} is not valid JSON ({error.msg})") from None
        except UnicodeDecodeError as error:
            line = self._original.count(b"\n", 0, error.start) + 1
            raise self._refusal(f"line {line} is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise self._refusal(str(error)) from None
        if not isinstance(values, dict):
            raise self._refusal("line 1 does not start a JSON object")
        hooks = values.get("hooks") or {}
        if not isinstance(hooks, dict) or not all(
            isinstance(hooks.get(event, []), list) for event in payload.EVENTS
        ):
            raise self._refusal('"hooks" is not an object with a list for each event')
        return values

    def _refusal(self, cause: str) -> ArchiverError:
        return ArchiverError(f"{self.path}: {cause}; it is untouched, so mend it and try again")

    def entries(self, event: str) -> Iterator[Json]:
        """Yield the entries that run archiver's hook, hand-written ones too."""
        for group in (self._values.get("hooks") or {}).get(event, []):
            for entry in _entries_in(group):
                if re.search(r"archiver['\"]? hook\b", _command(entry)):
                    yield entry

    def register(self, trigger: str | None) -> None:
        values = self._without_ours()
        hooks = values["hooks"] = values.get("hooks") or {}
        entry = {"type": "command", "command": f"{program()} hook", "timeout": TIMEOUT_SECONDS}
        for event in [payload.PRE_COMPACT] if trigger else payload.EVENTS:
            group = {"matcher": trigger} if trigger else {}
            hooks.setdefault(event, []).append({**group, "hooks": [entry]})
        self._save(values)

    def unregister(self) -> bool:
        """Remove the entries, and tell whether there were any."""
        return self._save(self._without_ours())

    def _without_ours(self) -> Json:
        values = self._parse()
        hooks = values.get("hooks") or {}
        for event in payload.EVENTS:
            for group in list(hooks.get(event, [])):
                for entry in list(filter(_is_ours, _entries_in(group))):
                    group["hooks"].remove(entry)
                    if not group["hooks"]:
                        hooks[event].remove(group)
                    if not hooks[event]:
                        del hooks[event]
                    if not hooks:
                        del values["hooks"]
        return values

    def _save(self, values: Json) -> bool:
        if values == self._values:
            return False
        indent = re.search(rb'\n([ \t]+)"', self._original)
        text = json.dumps(values, indent=indent[1].decode() if indent else 2, ensure_ascii=False)
        text = (text + "\n").replace("\n", "\r\n" if b"\r\n" in self._original else "\n")
        target = os.path.realpath(self.path)
        posix.make_folder(os.path.dirname(target))
        mode = stat.S_IMODE(os.stat(target).st_mode) if os.path.exists(target) else 0o600
        posix.write_file(target, [text.encode("utf-8", "backslashreplace")], mode=mode)
        return True


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    values: Json = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise ValueError(f'"{name}" is set twice, and rewriting the file would drop one')
    return values


def _entries_in(group: object) -> list[Any]:
    entries = group.get("hooks") if isinstance(group, dict) else None
    return entries if isinstance(entries, list) else []


def _command(entry: object) -> str:
    return str(entry.get("command", "")) if isinstance(entry, dict) else ""


def _is_ours(entry: object) -> bool:
    """Tell a bare `archiver hook` from a command that the user built around one."""
    try:
        first, *rest = shlex.split(_command(entry))
    except ValueError:
        return False
    if os.path.basename(first) == "archiver":
        return rest == ["hook"]
    return rest in (["-EP", "-m", "archiver", "hook"], ["-m", "archiver", "hook"])


def time_allowed(event: str) -> float:
    """Return the seconds after which the client will kill this event's hook."""
    files = [settings_path()]
    if project := paths.hook_project():
        files += [settings_path(project), os.path.join(project, ".claude", "settings.json")]
    default = _SESSION_END_DEFAULT_SECONDS if event == payload.SESSION_END else TIMEOUT_SECONDS
    limits: list[float] = [TIMEOUT_SECONDS]
    for path in files:
        try:
            limits += [
                float(entry.get("timeout", default))
                for entry in ClientSettings(path).entries(event)
            ]
        except (ArchiverError, OSError, TypeError, ValueError):
            continue  # the client cannot have taken a limit from it either
    return min(limits)
