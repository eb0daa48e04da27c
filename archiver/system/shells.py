"""Commands for a person, a model or a client to run, in the shell that they use."""

import os
import re
import shlex
from collections.abc import Iterable

from archiver.system import native, paths

_SILENCED = re.compile(r"(?s)(.*) 2>/dev/null \|\| true|try \{ (.*) 2>\$null \} catch \{\}; exit 0")


class Shell:
    """A POSIX shell. On Windows that is Git Bash."""

    def quote(self, word: str) -> str:
        # A tilde is special only at a word's start, and every 8.3 name has one.
        return word if re.fullmatch(r"\w[\w:/.~-]*", word, re.ASCII) else shlex.quote(word)

    def join(self, words: Iterable[str]) -> str:
        return " ".join(map(self.quote, words))

    def call(self, program: str, *arguments: str) -> str:
        """Return the command that runs the program at a path."""
        return self.join([native.shortest_path(program), *arguments])

    def with_variable(self, name: str, value: str, command: str) -> str:
        return f"{name}={self.quote(value)} {command}"

    def in_folder(self, folder: str, command: str) -> str:
        return f"cd {self.quote(folder)} && {command}"

    def silenced(self, command: str) -> str:
        """Return a command that never fails or complains, even if its program is gone."""
        return f"{command} 2>/dev/null || true"


class PowerShell(Shell):
    """Windows PowerShell 5.1 and later. What needs no quotes works in cmd too."""

    def quote(self, word: str) -> str:
        if re.fullmatch(r"\w[\w:/\\.~@-]*|--?\w[\w-]*", word, re.ASCII):
            return word
        return self._literal(word)

    def _literal(self, word: str) -> str:
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"  # it takes curly quotes too

    def call(self, program: str, *arguments: str) -> str:
        command = super().call(program, *arguments)
        return f"& {command}" if command.startswith("'") else command

    def with_variable(self, name: str, value: str, command: str) -> str:
        return f"$env:{name}={self._literal(value)}; {command}; $env:{name}=$null"

    def in_folder(self, folder: str, command: str) -> str:
        return f"cd -LiteralPath {self.quote(folder)} -ErrorAction Stop; {command}"

    def silenced(self, command: str) -> str:
        return f"try {{ {command} 2>$null }} catch {{}}; exit 0"


def of_user() -> Shell:
    """Return the shell that archiver was most likely typed in."""
    is_git_bash = "MSYSTEM" in os.environ
    return PowerShell() if paths.IS_WINDOWS and not is_git_bash else Shell()


def of_client(*, prefers_git_bash: bool) -> Shell:
    """Return the shell in which a client runs hooks and the model's commands."""
    import shutil

    if not paths.IS_WINDOWS or (prefers_git_bash and shutil.which("git")):
        return Shell()
    return PowerShell()


def words_of(command: str) -> list[str]:
    """Undo `call` and `silenced`, for any shell. Return nothing for what cannot be split."""
    if match := _SILENCED.fullmatch(command):
        command = match[1] or match[2]
    if command.startswith("& '"):
        command = command[2:].replace("''", "'\"'\"'")
    try:
        return shlex.split(command)
    except ValueError:
        return []
