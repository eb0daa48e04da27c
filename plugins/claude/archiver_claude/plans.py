"""A session's plan, which the client keeps outside its folder, and cannot rebuild."""

import os
import re
from collections.abc import Iterable

from archiver.agents.names import is_plain_name
from archiver.system import disk
from archiver_claude import rows

FOLDER = "plans"
_SLUG = re.compile(rb'"slug": ?"([^"\\]{1,200})"')


def slugs_in(blocks: Iterable[bytes]) -> set[str]:
    found: set[str] = set()
    for block in blocks:
        for mention in {match[1]: match.start() for match in _SLUG.finditer(block)}.values():
            end = block.find(b"\n", mention)
            line = block[block.rfind(b"\n", 0, mention) + 1 : end if end >= 0 else None]
            found.update(row.slug for row in rows.parse(line) if row.slug)
    return set(filter(is_plain_name, found))


def files_of(transcript: str, slugs: set[str], known_paths: Iterable[str]) -> dict[str, str]:
    """Return where the plans of a session and its subagents are, by their paths in the manifest."""
    projects = os.path.dirname(os.path.dirname(transcript))
    if os.path.basename(projects) != "projects":
        return {}
    folder = os.path.join(os.path.dirname(projects), FOLDER)
    names = {name_of(path) for path in known_paths}
    if slugs:
        starts = tuple(slug + end for slug in slugs for end in (".md", "-agent-"))
        names.update(name for name in disk.names_in(folder) if name.startswith(starts))
    found = {}
    for name in filter(is_plain_name, filter(None, names)):
        path = os.path.join(folder, name)
        if os.path.isfile(path) and not os.path.islink(path):
            found[f"{FOLDER}/{name}"] = path
    return found


def name_of(path: str) -> str | None:
    """Return the file name of the plan that has this path in a manifest; None if it is no plan."""
    folder, _, name = path.partition("/")
    return name if folder == FOLDER and name.endswith(".md") and "/" not in name else None
