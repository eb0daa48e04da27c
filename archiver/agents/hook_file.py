"""The hook's entries in a client's settings."""

import filecmp
import json
import os
import re
import shutil
import stat
import sys
from typing import Any

from archiver.agents import jsonc
from archiver.agents.hook import TIMEOUT_SECONDS
from archiver.agents.names import DEFAULT_AGENT
from archiver.errors import ArchiverError
from archiver.system import disk, paths, shells
from archiver.system.shells import Shell

type Json = dict[str, Any]

_RUN_MODULE = ["-EP", "-m", "archiver"]
_RUN_CODE = ["-EP", "-c", "from archiver.__main__ import main; main()"]
_HOOK_ARGUMENTS = ([*_RUN_CODE, "hook"], [*_RUN_MODULE, "hook"], ["-m", "archiver", "hook"])
"""What follows Python's path in a hook's command."""


def program(shell: Shell) -> str:
    """Return a command that runs archiver whatever the PATH, folder and PYTHONPATH are.

    Once the program is gone it exits 1 or 127, never the 2 that would block a compaction.
    """
    return shell.call(sys.executable, *_RUN_MODULE)


def hook_program(shell: Shell) -> str:
    """Like `program`, but sooner to start, since `-m` loads runpy and all that it imports."""
    if paths.IS_WINDOWS:  # its shells do not agree on quotes
        return program(shell)
    return shell.call(sys.executable, *_RUN_CODE)


def shortest_program(shell: Shell) -> str:
    """Return plain `archiver`, which an allow rule can name, if that runs this installation."""
    found = shutil.which("archiver")
    own = shutil.which("archiver", path=os.path.dirname(sys.executable))
    # On Windows, uv and pipx put a copy on the PATH, not a link.
    return "archiver" if found and own and filecmp.cmp(found, own) else program(shell)


def keep_out_of_git(project: str, path: str) -> None:
    """The hook's command has this user's own paths in it, which must not be committed."""
    import subprocess

    folder, name = os.path.split(path)
    if shutil.which("git"):
        listing = ["git", "-C", project, "-c", "core.fsmonitor=", "ls-files", "--", path]
        if subprocess.run(listing, capture_output=True, check=False).stdout:
            raise ArchiverError(
                f"git tracks {path}, and the hook's command has your own paths in it; "
                f"run `git rm --cached {os.path.relpath(path, project)}`, "
                "or leave out --scope project"
            )
    ignore_file = os.path.join(folder, ".gitignore")
    if not os.path.exists(ignore_file):
        disk.make_folder(folder)
        disk.write_file(ignore_file, [f"{name}\n.gitignore\n".encode()], mode=0o644)
    elif name.encode() not in (before := disk.read_file(ignore_file, 1 << 20)).splitlines():
        line_end = b"\n" if before and not before.endswith(b"\n") else b""
        disk.write_file(ignore_file, [before, line_end, name.encode(), b"\n"], mode=0o644)


def why_it_cannot_run(entry: Json, *, is_users_own: bool) -> str | None:
    """Check an entry's program. A project's settings may be a stranger's, so none is run."""
    words = [word for word in _words(entry) if not re.match(r"\w+=", word)]
    is_module = words[1:] in _HOOK_ARGUMENTS
    if not is_module and words[1:] != ["hook"]:
        return None  # the user built a command of their own around it
    program_path = os.path.expandvars(os.path.expanduser(words[0]))
    if not (found := shutil.which(program_path)):
        return f"{words[0]} is gone"
    if is_module and is_users_own and os.path.normpath(found) != sys.executable:
        import subprocess

        probe = [program_path, "-EP", "-c", "import archiver.__main__"]
        if subprocess.run(probe, capture_output=True, check=False).returncode:
            return f"archiver is no longer installed for {words[0]}"
    return None


class HookFile:
    """A JSON file with `hooks` by event. Only archiver's own entries are ever changed."""

    events: tuple[str, ...]
    """The client's names for those that archiver wants. The first is its compaction."""
    allows_comments = False
    prefers_git_bash = False
    """As in `AgentHook`."""
    keeps_positions = False
    """True if moving another hook's group would harm it, so that an emptied one must stay."""

    def __init__(self, agent: str, path: str) -> None:
        self.agent, self.path = agent, path
        try:
            self._original = disk.read_file(path, 64 << 20)
        except FileNotFoundError:
            self._original = b""
        self._values = self._parse()

    @property
    def agent_option(self) -> str:
        return "" if self.agent == DEFAULT_AGENT else f" --agent {self.agent}"

    @property
    def shell(self) -> Shell:
        return shells.of_client(prefers_git_bash=self.prefers_git_bash)

    @property
    def command(self) -> str:
        return f"{hook_program(self.shell)} hook{self.agent_option}"

    @property
    def is_registered(self) -> bool:
        return any(map(self.entries, self.events))

    def group(self, event: str, trigger: str | None) -> Json | None:
        """Return what to register for an event, if anything. `trigger` limits it to compactions."""
        if trigger and event != self.events[0]:
            return None
        entry = {"type": "command", "command": self.command, "timeout": TIMEOUT_SECONDS}
        return {"matcher": trigger, "hooks": [entry]} if trigger else {"hooks": [entry]}

    def setting(self, name: str) -> object:
        return self._values.get(name)

    def next_step(self) -> str | None:
        """Return what the user must still do before the client runs the hook."""
        return None

    def _parse(self) -> Json:
        try:
            text = self._original.decode("utf-8-sig")
            text = jsonc.without_comments(text) if self.allows_comments else text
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
            isinstance(hooks.get(event, []), list) for event in self.events
        ):
            raise self._refusal('"hooks" is not an object with a list for each event')
        return values

    def _refusal(self, cause: str) -> ArchiverError:
        return ArchiverError(f"{self.path}: {cause}; it is untouched, so mend it and try again")

    def groups(self, event: str) -> list[Any]:
        groups: list[Any] = (self._values.get("hooks") or {}).get(event, [])
        return groups

    def entries(self, event: str) -> dict[tuple[int, int], Json]:
        """Return the entries that run archiver's hook, hand-written ones too, by their places."""
        return {
            (group_index, index): entry
            for group_index, group in enumerate(self.groups(event))
            for index, entry in enumerate(_entries_in(group))
            if re.search(r"archiver(\.exe|\.__main__ .*)?['\"]? hook\b", _command(entry))
        }

    def register(self, trigger: str | None) -> None:
        self._save(self._with({event: self.group(event, trigger) for event in self.events}))

    def unregister(self) -> bool:
        """Remove the entries, and tell whether there were any."""
        return self._save(self._with(dict.fromkeys(self.events)))

    def _with(self, wanted: dict[str, Json | None]) -> Json:
        values = self._parse()
        hooks = before = values.get("hooks") or {}
        for event, group in wanted.items():
            groups = hooks.get(event, [])
            if (changed := self._groups_with(groups, group)) != groups:
                hooks = hooks | {event: changed}
                if not changed:
                    del hooks[event]
        if hooks == before:
            return values
        values["hooks"] = hooks
        return {name: value for name, value in values.items() if hooks or name != "hooks"}

    def _groups_with(self, groups: list[Any], wanted: Json | None) -> list[Any]:
        """Put the wanted group where archiver's was, or else last."""
        changed = []
        for index, group in enumerate(groups):
            others = [entry for entry in _entries_in(group) if not _is_ours(entry)]
            if len(others) == len(_entries_in(group)):
                changed.append(group)
            elif wanted and not others:
                changed.append(wanted)
                wanted = None
            elif others or (self.keeps_positions and index < len(groups) - 1):
                changed.append(group | {"hooks": others})
        return [*changed, wanted] if wanted else changed

    def _text_of(self, values: Json) -> str:
        before = self._original.decode("utf-8-sig")
        if (bare := jsonc.without_comments(before)) != before:
            return jsonc.edited(before if bare.strip() else before + "\n{}\n", values)
        indent = re.search(r'\n([ \t]+)"', before)
        text = json.dumps(values, indent=indent[1] if indent else 2, ensure_ascii=False)
        return (text + "\n").replace("\n", "\r\n" if "\r\n" in before else "\n")

    def _save(self, values: Json) -> bool:
        if values == self._values:
            return False
        text = self._text_of(values)
        target = os.path.realpath(self.path)
        disk.make_folder(os.path.dirname(target))
        mode = stat.S_IMODE(os.stat(target).st_mode) if os.path.exists(target) else 0o600
        data = text.encode("utf-8", "backslashreplace")
        disk.write_file(target, [data], mode=mode)
        self._original, self._values = data, values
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


def _words(entry: object) -> list[str]:
    """Split an entry's command, and leave off the agent that `install` may add."""
    words = shells.words_of(_command(entry))
    if words[-2:-1] == ["--agent"]:
        return words[:-2]
    return words[:-1] if words and words[-1].startswith("--agent=") else words


def _is_ours(entry: object) -> bool:
    """Tell a bare `archiver hook` from a command that the user built around one."""
    first, *rest = _words(entry) or [""]
    if paths.last_name(first) in ("archiver", "archiver.exe"):
        return rest == ["hook"]
    return rest in _HOOK_ARGUMENTS
