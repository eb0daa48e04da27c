"""Putting a session where `claude --resume` finds it."""

import os
import shlex
from collections.abc import Iterable
from functools import partial

from archiver.agents import names
from archiver.agents.contract import Read, Restoration, RestoredFile, SavedSession
from archiver.system.span import lines
from archiver_claude import paths, plans
from archiver_claude.relocation import Relocation


def why_new_id(saved: SavedSession) -> str | None:
    if not names.is_uuid(saved.session_id):
        return "the client resumes only a UUID"
    own = os.path.join(paths.project_folder(saved.project), saved.session_id + ".jsonl")
    if any(path != own for path in paths.transcripts_named(saved.session_id)):
        return "the client has this id in another project"
    return None


def restore(saved: SavedSession, session_id: str) -> Restoration:
    root = os.path.join(paths.project_folder(saved.project), session_id)
    relocation = Relocation(saved.session_id, saved.saved_from, root + ".jsonl")

    def relocated(read: Read) -> Iterable[bytes]:
        return map(relocation.apply, lines(read()))

    files = []
    for path, read in saved.sidecars.items():
        if plan := plans.name_of(path):
            place = os.path.join(paths.config_folder(), plans.FOLDER, plan)
            files.append(RestoredFile(place, read, is_shared=True))
        else:
            content = partial(relocated, read) if names.is_subagent(path) else read
            files.append(RestoredFile(f"{root}/{names.sidecar_name(path)}", content))
    files.append(RestoredFile(root + ".jsonl", lambda: map(relocation.apply, saved.lines())))
    # A full context would be compacted at once.
    claude = "DISABLE_AUTO_COMPACT=1 claude" if saved.is_full else "claude"
    return Restoration(files, f"{claude} --resume {shlex.quote(session_id)}")
