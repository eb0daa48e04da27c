"""Matching a project's path against the patterns that people write."""

from __future__ import annotations

import os
import sys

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
        if any(_glob(path, each) for path in _spellings(project) for each in _spellings(pattern)):
            return True
    return False


def is_inside(path: str, folder: str) -> bool:
    """Tell whether a path is a folder, or is anywhere under it."""
    starts = tuple(spelling.rstrip("/") + "/" for spelling in _spellings(folder))
    return bool(path) and any((each + "/").startswith(starts) for each in _spellings(path))


def excluded(project: str | None, patterns: Iterable[str]) -> bool:
    """Like `matches`, but erring on the safe side: `~/private/*` covers `~/private` too."""
    patterns = list(patterns)
    parents = [
        pattern.rstrip("/*") for pattern in patterns if pattern.rstrip("/").endswith(("/*", "/**"))
    ]
    return matches(project, patterns + [parent for parent in parents if parent])


def _glob(path: str, pattern: str) -> bool:
    # Compiling a pattern is slow for the hook, and most are ruled out by how they start.
    fixed = pattern.partition("*")[0].partition("?")[0].partition("[")[0]
    if fixed == pattern or not path.startswith(fixed):
        return False
    from fnmatch import fnmatchcase

    return fnmatchcase(path, pattern) or fnmatchcase(path, pattern + "/*")


def _spellings(path: str) -> set[str]:
    """Return a path as written and with its links followed, each in one normal form."""
    found = {os.path.normpath(path)}
    if os.path.isabs(path) and path.isprintable():
        found.add(os.path.realpath(path))
    if not all(map(str.isascii, found)):
        import unicodedata

        found = {unicodedata.normalize("NFC", spelling) for spelling in found}
    return {spelling.casefold() for spelling in found} if sys.platform == "darwin" else found
