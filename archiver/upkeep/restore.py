"""Putting a session back where `claude --resume` finds it."""

import os
import uuid
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archiver_claude import paths, plans
from archiver_claude.relocation import Relocation, sidecar_name

from archiver.capture import files
from archiver.format import keys
from archiver.reading import history
from archiver.reading.session import Session
from archiver.state import sessions
from archiver.state.decisions import Decisions, hash_of_end
from archiver.state.sessions import Stamp
from archiver.system import posix, progress
from archiver.system.span import Span, in_blocks, lines
from archiver.transfer import whereabouts
from archiver.transfer.whereabouts import Whereabouts


class Restored(NamedTuple):
    session_id: str
    transcript: str
    why_forked: str | None
    kept_plans: list[str]


def restore(session: Session, project: str, compaction: int | None, fork: bool) -> Restored:
    history.require_compaction(session, compaction)
    folder, session_id = paths.project_folder(project), session.newest.manifest.session_id
    reason = "it is cut at a compaction" if compaction else "you asked for that" if fork else None
    if not (reason := reason or _obstacle(session, folder)):
        return _Restoring(session, folder, session_id, None).run(project, None)
    return _Restoring(session, folder, str(uuid.uuid4()), compaction).run(project, reason)


def _obstacle(session: Session, folder: str) -> str | None:
    """Return why the session cannot go back under its own id."""
    session_id = session.newest.manifest.session_id
    if not paths.is_resumable(session_id):
        return "the client resumes only a UUID"
    own = _Restoring(session, folder, session_id, None)
    if any(path != own.transcript for path in paths.transcripts_named(session_id)):
        return "the client has this id in another project"
    if Decisions(session.name).is_deleted:
        return "the session was deleted from this machine's store"
    existing = ((path, blocks) for path, blocks in own.files() if os.path.lexists(path))
    if not all(_only_extends(path, blocks) for path, blocks in existing):
        return "the session here has work that this snapshot lacks"
    return None


def _only_extends(path: str, blocks: Iterable[bytes]) -> bool:
    """Tell whether a file is the start, or all, of what would replace it."""
    with open(posix.open_regular(path), "rb") as file:
        existing = Span.whole(file.fileno())
        for block in blocks:
            if not block.startswith(existing.first(len(block)).read()):
                return False
            existing = existing.after(len(block))
        return not existing.size


class _Restoring:
    def __init__(
        self, session: Session, folder: str, session_id: str, compaction: int | None
    ) -> None:
        self._session, self._id, self._compaction = session, session_id, compaction
        self._root = os.path.join(folder, session_id)
        self.transcript = self._root + ".jsonl"
        manifest = session.newest.manifest
        self._relocation = Relocation(
            manifest.session_id, manifest.transcript_path, self.transcript
        )

    def files(self) -> Iterator[tuple[str, Iterable[bytes]]]:
        """Yield each file's path and content. The transcript, which the client seeks, is last."""
        newest = self._session.newest
        for file in newest.manifest.files[1:]:
            if plans.name_of(file.path):
                continue
            content = newest.read(file)
            path = f"{self._root}/{sidecar_name(file.path)}"
            yield path, self._relocated(lines(content)) if paths.is_subagent(file.path) else content
        rows: Iterable[bytes] = lines(newest.read(newest.manifest.transcript))
        if self._compaction:
            rows = (line.data for line in history.full(self._session, self._compaction))
        yield self.transcript, self._relocated(rows)

    def _relocated(self, rows: Iterable[bytes]) -> Iterator[bytes]:
        return in_blocks(map(self._relocation.apply, rows))

    def run(self, project: str, why_forked: str | None) -> Restored:
        name, stamps = keys.name_of(self._id), {}
        with sessions.lock(name), progress.bar("restoring", None) as advance:
            # Recorded first, so that no crash leaves a copy that may go where its source may not.
            decisions = Decisions(name)
            for place in Decisions(self._session.name).deleted_from:
                decisions.mark_deleted_from(place)
            decisions.mark_restoring(project, *_origins(self._session))
            kept_plans = self._restore_plans()
            for path, blocks in self.files():
                posix.make_folder(os.path.dirname(path))
                posix.write_file(path, progress.counted(blocks, advance))
                stamps[os.path.relpath(path, os.path.dirname(self._root))] = Stamp.of(os.stat(path))
            with files.opened(self.transcript) as (span, _):
                decisions.mark_restored(span.size, hash_of_end(span))
            state = sessions.SessionState(name)
            if not why_forked:
                state.newest = max(state.newest, *self._session.copies)
            state.transcript_path, state.is_pruned = self.transcript, False
            state.stamps = dict(reversed(stamps.items()))
            state.save()
        return Restored(self._id, self.transcript, why_forked, kept_plans)

    def _restore_plans(self) -> list[str]:
        """Return those that are here with other content. They may be newer, so they stay."""
        newest, kept = self._session.newest, []
        for file in newest.manifest.files[1:]:
            if name := plans.name_of(file.path):
                path = os.path.join(paths.config_folder(), plans.FOLDER, name)
                if not os.path.lexists(path):
                    posix.make_folder(os.path.dirname(path))
                    posix.write_file(path, newest.read(file))
                elif posix.read_file(path, file.size + 1) != b"".join(newest.read(file)):
                    kept.append(path)
        return kept


def _origins(session: Session) -> tuple[list[str], dict[str, list[str]]]:
    """Return the session's recorded project folders, and by place, those of the rows from there."""
    source = Decisions(session.name)
    recorded = {*source.earlier_projects}
    for _, manifest in session.versions:
        recorded |= whereabouts.recorded(manifest).projects
    came_from = dict(source.came_from)
    for stored in {stored for stored, _ in session.versions if not stored.archive.is_local}:
        there = Whereabouts(stored).through(max(session.copies)).projects
        came_from[stored.archive.place] = sorted(
            there.union(came_from.get(stored.archive.place, ()))
        )
    return sorted(recorded), came_from
