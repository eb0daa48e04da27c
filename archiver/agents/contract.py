"""What a coding agent's plugin gives archiver."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from archiver.agents import names
from archiver.agents.hook import AgentHook
from archiver.agents.hook_file import HookFile
from archiver.agents.rows import Parse, Row
from archiver.errors import ArchiverError

type OnError = Callable[[OSError], object]
type Read = Callable[[], Iterable[bytes]]
"""Reads a file from its start, each time that it is called."""


@dataclass(frozen=True, kw_only=True)
class LiveSession:
    """A session on this machine, whose other files are wanted."""

    session_id: str
    transcript: str
    stem: str
    saved_paths: Collection[str] = ()
    """The paths of the files that its last snapshot has."""
    new_rows: Read = tuple
    """Gives blocks from the start and the end of what the transcript has gained."""
    on_error: OnError
    """Takes a failure that leaves some files unknown."""
    listings: dict[str, Any] = field(default_factory=dict)
    """A cache that lasts for one sweep."""

    def path_of(self, name: str) -> str:
        """Return the path to save a file under. A subagent's name is `subagents/ANY.jsonl`."""
        return names.sidecar_path(self.stem, name)


@dataclass(frozen=True, kw_only=True)
class SavedSession:
    """A snapshot that is to be restored. It may be another person's."""

    session_id: str
    saved_from: str | None
    """Where its transcript was, on the machine that saved it."""
    project: str
    """The folder to resume it in."""
    lines: Read
    """Gives the transcript's lines, up to the compaction that was asked for."""
    sidecars: dict[str, Read]
    """Each gives blocks, not lines."""
    is_full: bool
    """True if the context is as full as it was when it was compacted."""
    transcripts_of: Callable[[str], list[Read]]
    """Gives the lines of each saved transcript of any session, newest first."""


class RestoredFile(NamedTuple):
    """A file that `restore` is to write."""

    path: str
    read: Read
    is_shared: bool = False
    """True if a file that is already there may be another session's, and must stay."""


class Restoration(NamedTuple):
    """The files to write, the transcript last, and the shell command that then resumes it."""

    files: list[RestoredFile]
    command: str


class Agent(ABC):
    """A coding agent. The abstract methods are enough to save, search and show its sessions."""

    name: str
    """As in manifests and after `--agent`: up to 32 small letters, digits and dashes."""
    label = "Assistant"
    """What pages call the model."""
    hook = AgentHook()

    @abstractmethod
    def transcripts(self, on_error: OnError) -> Iterable[str]:
        """Give the path of each session's transcript on this machine."""

    @abstractmethod
    def session_id(self, path: str) -> str | None:
        """Return the id of the session in a file, or None if it is not this agent's."""

    @abstractmethod
    def rows(self, line: bytes) -> list[Row]:
        """Return the rows on a line, which may be torn or anything at all. Never raise."""

    def parser(self) -> Parse:
        """Return a `rows` for reading one file's lines in order, which may remember them."""
        return self.rows

    def transcripts_in(self, folder: str, on_error: OnError) -> Iterator[str]:
        """Give the transcripts that are anywhere under a folder that the user named."""
        for parent, _, files in os.walk(folder, onerror=on_error):
            paths = (os.path.join(parent, name) for name in sorted(files))
            yield from (path for path in paths if os.path.isfile(path) and self.session_id(path))

    def sidecars(self, session: LiveSession) -> dict[str, str]:
        """Return where a session's other files are, by the paths to save them under."""
        return {}

    def title(self, transcript: str, session_id: str, tail: bytes) -> str | None:
        """Return the name that a session was given. `tail` is the end of its transcript."""
        return None

    def is_filed_under(self, transcript: str, folder: str) -> bool:
        """Tell whether a transcript's path shows that its session began in a folder."""
        return False

    def hook_file(self, project: str | None) -> HookFile | None:
        """Return the client's settings for all projects, or for one. None if it has no hooks."""
        return None

    def managed_hook_files(self) -> list[HookFile]:
        """Return the settings that an administrator gives every user of this machine."""
        return []

    def shared_hook_files(self, project: str) -> list[HookFile]:
        """Return a project's other settings, which `install` never changes."""
        return []

    def why_hooks_are_off(self, project: str) -> str | None:
        """Return what in the client's settings keeps it from running the hook in a project."""
        return None

    def why_new_id(self, saved: SavedSession) -> str | None:
        """Return why a session cannot be restored under its own id."""
        return None

    def restore(self, saved: SavedSession, session_id: str) -> Restoration:
        """Say how to restore a session under this id. Write nothing: archiver does."""
        raise ArchiverError(f"the plugin for {self.name} cannot restore; use `archiver get`")
