"""Putting a session where `claude --resume` finds it."""

import os
from collections.abc import Iterable
from functools import partial

from archiver.agents import names
from archiver.agents.contract import Read, Restoration, RestoredFile, SavedSession
from archiver.system import shells
from archiver.system.paths import safe_here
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
            place = os.path.join(paths.config_folder(), plans.FOLDER, safe_here(plan))
            files.append(RestoredFile(place, read, is_shared=True))
        else:
            content = partial(relocated, read) if names.is_subagent(path) else read
            files.append(RestoredFile(f"{root}/{names.sidecar_name(path)}", content))
    files.append(RestoredFile(root + ".jsonl", lambda: map(relocation.apply, saved.lines())))
    shell = shells.of_user()
    command = shell.join(["claude", "--resume", session_id])
    if saved.is_full:  # it would be compacted at once
        command = shell.with_variable("DISABLE_AUTO_COMPACT", "1", command)
    return Restoration(files, command)
