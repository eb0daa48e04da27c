"""Gemini CLI's sessions."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import archiver
from archiver.agents.contract import OnError
from archiver.agents.rows import Parse
from archiver.agents.values import record, text
from archiver.system import disk
from archiver.system.paths import with_slashes
from archiver.system.span import MAX_LINE_SIZE
from archiver_gemini import paths
from archiver_gemini.hook import HOOK
from archiver_gemini.rows import Parser, opens_document

_STUB_SIZE = 1 << 16


class Gemini(archiver.Agent):
    """Gemini CLI."""

    name = "gemini"
    label = "Gemini"
    hook = HOOK

    def transcripts(self, on_error: OnError) -> Iterator[str]:
        found = []
        for folder in paths.project_folders():
            try:
                found += paths.sessions_in(folder)
            except OSError as error:
                on_error(error)
        return self._without_stubs(found)

    def transcripts_in(self, folder: str, on_error: OnError) -> Iterator[str]:
        found = super().transcripts_in(folder, on_error)
        return self._without_stubs(path for path in found if not _is_subagents(path))

    def _without_stubs(self, files: Iterable[str]) -> Iterator[str]:
        """A resume leaves a second file with the session's id, in which nothing was said."""
        for path in files:
            with suppress(OSError):  # saving it meets this again, and reports it
                if os.path.getsize(path) < _STUB_SIZE and not self._has_conversation(path):
                    continue
            yield path

    def _has_conversation(self, path: str) -> bool:
        parse = self.parser()
        with open(disk.open_regular(path), "rb") as file:
            return any(row.is_said for line in file for row in parse(line))

    def session_id(self, path: str) -> str | None:
        with suppress(OSError), open(disk.open_regular(path), "rb") as file:
            header = file.readline(MAX_LINE_SIZE)
            if opens_document(header):
                header += file.read(MAX_LINE_SIZE)
            if b'"projectHash"' in header and "projectHash" in (fields := record(header)):
                return text(fields.get("sessionId")) or None
        return None

    def rows(self, line: bytes) -> list[archiver.Row]:
        return Parser()(line)

    def parser(self) -> Parse:
        return Parser().__call__

    def sidecars(self, session: archiver.LiveSession) -> dict[str, str]:
        if os.path.basename(os.path.dirname(session.transcript)) != "chats":
            return {}
        project_folder, found = paths.project_folder_of(session.transcript), {}
        for kind, root in (
            ("subagents", f"{project_folder}/chats/{session.stem}"),
            ("tool-outputs", f"{project_folder}/tool-outputs/session-{session.stem}"),
        ):
            for path in _files_under(root, session.on_error):
                name = with_slashes(os.path.relpath(path, root))
                found[session.path_of(f"{kind}/{name}")] = path
        return found

    def title(self, transcript: str, session_id: str, tail: bytes) -> str | None:
        edits = (record(line) for line in reversed(tail.split(b"\n")) if b'"summary"' in line)
        return next(filter(None, (text(record(e.get("$set")).get("summary")) for e in edits)), None)

    def hook_file(self, project: str | None) -> archiver.HookFile:
        from archiver_gemini.settings import GeminiSettings

        folder = os.path.join(project, ".gemini") if project else paths.config_folder()
        return GeminiSettings(self.name, os.path.join(folder, "settings.json"))

    def why_new_id(self, saved: archiver.SavedSession) -> str:
        return "Gemini CLI deletes every file with an id once one of them is old"

    def restore(self, saved: archiver.SavedSession, session_id: str) -> archiver.Restoration:
        from archiver_gemini import restoring

        return restoring.restore(saved, session_id)


def _files_under(root: str, on_error: OnError) -> Iterator[str]:
    if not os.path.isdir(root):
        return
    for folder, _, names in os.walk(root, onerror=on_error):
        for path in (os.path.join(folder, name) for name in names):
            if os.path.isfile(path) and not os.path.islink(path):
                yield path


def _is_subagents(path: str) -> bool:
    return os.path.basename(paths.project_folder_of(path)) == "chats"


@archiver.hookimpl
def archiver_agents() -> list[archiver.Agent]:
    return [Gemini()]
