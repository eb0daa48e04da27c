"""Matching a project's path against the patterns that people write."""

import os
import posixpath
import sys

from archiver.system import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


def matches(project: str | None, patterns: Iterable[str]) -> bool:
    """Tell whether a project is, or is inside, a folder that a pattern names."""
    if not project:
        return False
    for pattern in map(os.path.expanduser, patterns):
        if is_inside(project, pattern):
            return True
        globs = _spellings(pattern, like=project)
        if any(_glob(path, glob) for path in _spellings(project, like=project) for glob in globs):
            return True
    return False


def is_inside(path: str, folder: str) -> bool:
    """Tell whether a path is a folder, or is anywhere under it."""
    starts = tuple(spelling.rstrip("/") + "/" for spelling in _spellings(folder, like=path))
    return bool(path) and any(
        (each + "/").startswith(starts) for each in _spellings(path, like=path)
    )


def excluded(project: str | None, patterns: Iterable[str]) -> bool:
    """Like `matches`, but erring on the safe side: `~/private/*` covers `~/private` too."""
    widened = list(patterns)
    for pattern in tuple(widened):
        parent = pattern.rstrip("/\\*")
        if parent and pattern.removeprefix(parent).startswith(("/*", "\\*")):
            widened.append(parent)
    return matches(project, widened)


def is_pattern(text: str) -> bool:
    """Tell whether a text could match a full path."""
    expanded = os.path.expanduser(text)
    return paths.is_absolute(expanded) or expanded.startswith("*")


def _glob(path: str, pattern: str) -> bool:
    # Compiling a pattern is slow for the hook, and most are ruled out by how they start.
    fixed = pattern.partition("*")[0].partition("?")[0].partition("[")[0]
    if fixed == pattern or not path.startswith(fixed):
        return False
    from fnmatch import fnmatchcase

    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")


def _spellings(path: str, *, like: str) -> set[str]:
    """Return a path as written and with its links followed, by the rules of `like`'s system."""
    found = {path}
    if paths.IS_WINDOWS and path[:1] == path[2:3] == "/":  # Git Bash spells C:\x as /c/x
        found.add(f"{path[1]}:{path[2:]}")
    found |= {os.path.realpath(each) for each in found if paths.is_on_this_machine(each)}
    is_windows = paths.IS_WINDOWS or paths.is_windows_path(like)
    return {_normal_form(each, is_windows) for each in found}


def _normal_form(path: str, is_windows: bool) -> str:
    if is_windows:  # a long path has one of these prefixes
        path = path.replace("\\", "/").replace("//?/UNC/", "//").removeprefix("//?/")
    path = posixpath.normpath(path)
    if not path.isascii():
        import unicodedata

        path = unicodedata.normalize("NFC", path)
    return path.casefold() if is_windows or sys.platform == "darwin" else path
