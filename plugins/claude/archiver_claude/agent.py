"""Reads Claude Code's sessions."""

import os
from collections.abc import Iterator

from archiver.agents import names
from archiver.agents.contract import Agent, LiveSession, OnError, Restoration, SavedSession
from archiver.agents.hook_file import HookFile
from archiver.agents.rows import Parse, Row
from archiver.system import disk
from archiver.system.paths import last_name, parent
from archiver_claude import paths, plans, queued, rows, settings
from archiver_claude.hook import HOOK
from archiver_claude.translation import translate


class Claude(Agent):
    """Claude Code."""

    name = names.DEFAULT_AGENT
    label = "Claude"
    hook = HOOK

    def transcripts(self, on_error: OnError) -> Iterator[str]:
        root = paths.projects_folder()
        for project in _names_in(root, on_error):
            folder = os.path.join(root, project)
            yield from _transcripts_among(folder, _names_in(folder, on_error))

    def transcripts_in(self, folder: str, on_error: OnError) -> Iterator[str]:
        for place, subfolders, files in os.walk(folder, onerror=on_error):
            is_beside_transcript = os.path.isfile(place + ".jsonl")
            if is_beside_transcript and paths.owns_its_folder(place + ".jsonl"):
                subfolders.clear()
                continue
            yield from _transcripts_among(place, sorted(files))
            subfolders.sort()  # so that the same file gets a contested name each time
            if is_beside_transcript:
                subfolders[:] = [name for name in subfolders if name not in paths.SIDECAR_FOLDERS]
            elif "projects" in subfolders and "history.jsonl" in files:  # the client's own folder
                subfolders[:] = ["projects"]

    def session_id(self, path: str) -> None:
        """Rows may have another session's id, so a file goes by its name, as any stray one does."""

    def rows(self, line: bytes) -> list[Row]:
        return [row for own in rows.parse(line) for row in translate(own)]

    def parser(self) -> Parse:
        return queued.QueueAwareParser().parse

    def sidecars(self, session: LiveSession) -> dict[str, str]:
        transcript, listings = session.transcript, session.listings
        root, folder = os.path.splitext(transcript)[0], os.path.dirname(transcript)
        own = paths.sidecars(transcript, session.on_error)
        found = {session.path_of(name): f"{root}/{name}" for name in own}
        try:
            if folder not in listings:
                listings[folder] = paths.loose_subagents(folder)
            loose = filter(names.is_plain_name, listings[folder].get(session.session_id, []))
            found |= {name: f"{folder}/{name}" for name in loose}
            slugs = plans.slugs_in(session.new_rows())
            found |= plans.files_of(transcript, slugs, session.saved_paths)
        except OSError as error:
            session.on_error(error)
        return found

    def title(self, transcript: str, session_id: str, tail: bytes) -> str | None:
        """The user's name for it outranks the client's."""
        last_first = (line for line in reversed(tail.split(b"\n")) if b'-title"' in line[:100])
        named = [row for line in last_first for row in rows.parse(line)]
        titles = [row.custom_title for row in named] + [row.ai_title for row in named]
        return next(filter(None, titles), None)

    def is_filed_under(self, transcript: str, folder: str) -> bool:
        return paths.slug_of(folder) == last_name(parent(transcript))

    def hook_file(self, project: str | None) -> settings.ClaudeSettings:
        return settings.ClaudeSettings(self.name, settings.path_for(project))

    def managed_hook_files(self) -> list[HookFile]:
        return settings.readable(settings.managed_paths())

    def shared_hook_files(self, project: str) -> list[HookFile]:
        return settings.readable([settings.shared_path(project)])

    def why_hooks_are_off(self, project: str) -> str | None:
        return settings.why_hooks_are_off(project)

    def why_new_id(self, saved: SavedSession) -> str | None:
        from archiver_claude import restoring

        return restoring.why_new_id(saved)

    def restore(self, saved: SavedSession, session_id: str) -> Restoration:
        from archiver_claude import restoring

        return restoring.restore(saved, session_id)


def _names_in(folder: str, on_error: OnError) -> list[str]:
    try:
        return disk.names_in(folder)
    except OSError as error:
        on_error(error)
        return []


def _transcripts_among(folder: str, files: list[str]) -> Iterator[str]:
    if not files:
        return
    others = {"history.jsonl"} if os.path.isdir(f"{folder}/projects") else set()
    for session_id, subagents in paths.loose_subagents(folder).items():
        if f"{session_id}.jsonl" in files:
            others.update(subagents)
    for name in files:
        if name.lower().endswith(".jsonl") and name not in others and not name.startswith("."):
            yield os.path.join(folder, name)


AGENT = Claude()
