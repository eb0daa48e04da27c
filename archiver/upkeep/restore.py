"""Putting a session back where its agent finds it."""

import os
import uuid
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from archiver.agents.contract import Agent, Read, Restoration, RestoredFile, SavedSession
from archiver.capture import files
from archiver.errors import ArchiverError, NotFound
from archiver.format import keys
from archiver.reading import history
from archiver.reading.reader import Reader
from archiver.reading.session import Session, StoredSnapshot
from archiver.state import sessions
from archiver.state.decisions import Decisions, hash_of_end
from archiver.state.sessions import Stamp
from archiver.system import disk, native, paths, progress
from archiver.system.span import Span, in_blocks, lines
from archiver.transfer import whereabouts
from archiver.transfer.whereabouts import Whereabouts


class Restored(NamedTuple):
    """Where a session was put, and how to resume it."""

    session_id: str
    transcript: str
    command: str
    why_forked: str | None
    kept: list[str]
    """Shared files that were here with other content. They may be newer, so they stay."""


def restore(
    reader: Reader, session: Session, project: str, compaction: int | None, fork: bool
) -> Restored:
    agent = session.agent
    history.require_compaction(session, compaction)
    saved = _saved(reader, session, project, compaction)
    if compaction:
        reason: str | None = "it is cut at a compaction"
    elif fork:
        reason = "you asked for that"
    else:
        reason = agent.why_new_id(saved) or _obstacle(session, saved)
    return _restore_as(session, saved, str(uuid.uuid4()) if reason else saved.session_id, reason)


def restore_if_absent(reader: Reader, session: Session) -> Restored | None:
    """Put a session back in its own project, unless the agent has it."""
    manifest, agent = session.newest.manifest, session.agent
    if not (manifest.project and paths.is_on_this_machine(manifest.project)):
        raise ArchiverError("its project is no folder of this machine; restore it with --cwd")
    saved = _saved(reader, session, os.path.realpath(manifest.project), None)
    new_id = str(uuid.uuid5(uuid.NAMESPACE_URL, manifest.snapshot.ref))
    if any(_is_here(agent, each) for each in (saved.session_id, new_id)):
        return None
    reason = agent.why_new_id(saved) or _obstacle(session, saved)
    return _restore_as(session, saved, new_id if reason else saved.session_id, reason)


def _is_here(agent: Agent, session_id: str) -> bool:
    last_known = sessions.SessionState(keys.name_of(session_id)).transcript_path
    return agent.hook.find(last_known, session_id) is not None


def _restore_as(
    session: Session, saved: SavedSession, session_id: str, reason: str | None
) -> Restored:
    restoration = session.agent.restore(saved, session_id)
    kept = _write(session, session_id, saved.project, restoration)
    return Restored(session_id, restoration.files[-1].path, restoration.command, reason, kept)


def _saved(reader: Reader, session: Session, project: str, compaction: int | None) -> SavedSession:
    newest, manifest = session.newest, session.newest.manifest

    def own_lines() -> Iterable[bytes]:
        if compaction:
            return (line.data for line in history.full(session, compaction))
        return _lines_of(newest)

    def transcripts_of(session_id: str) -> list[Read]:
        try:
            other = reader.session(f"{session.user}/{keys.name_of(session_id)}")
        except NotFound:
            return []
        return [partial(_lines_of, snapshot) for snapshot in reversed(other.snapshots)]

    return SavedSession(
        session_id=manifest.session_id,
        saved_from=manifest.transcript_path,
        project=project,
        lines=own_lines,
        sidecars={file.path: partial(newest.read, file) for file in manifest.files[1:]},
        is_full=bool(compaction) or manifest.trigger == "auto",
        transcripts_of=transcripts_of,
    )


def _lines_of(snapshot: StoredSnapshot) -> Iterator[bytes]:
    return lines(snapshot.read(snapshot.manifest.transcript))


def _obstacle(session: Session, saved: SavedSession) -> str | None:
    """Return why the session cannot go back under its own id."""
    if Decisions(session.name).is_deleted:
        return "the session was deleted from this machine's store"
    for path, read, is_shared in session.agent.restore(saved, saved.session_id).files:
        if not is_shared and _exists(path) and not _only_extends(path, in_blocks(read())):
            return "the session here has work that this snapshot lacks"
    return None


def _exists(path: str) -> bool:
    return os.path.lexists(native.long_path(path))


def _only_extends(path: str, blocks: Iterable[bytes]) -> bool:
    """Tell whether a file is the start, or all, of what would replace it."""
    with open(disk.open_regular(path), "rb") as file:
        existing = Span.whole(file.fileno())
        for block in blocks:
            if not block.startswith(existing.first(len(block)).read()):
                return False
            existing = existing.after(len(block))
        return not existing.size


def _write(session: Session, session_id: str, project: str, restoration: Restoration) -> list[str]:
    """Write the files, and return the shared ones that were left as they are."""
    name, transcript = keys.name_of(session_id), restoration.files[-1].path
    stamps, kept = {}, []
    with sessions.lock(name), progress.bar("restoring", None) as advance:
        # Recorded first, so that no crash leaves a copy that may go where its source may not.
        decisions = Decisions(name)
        for place in Decisions(session.name).deleted_from:
            decisions.mark_deleted_from(place)
        decisions.mark_restoring(project, *_origins(session))
        for file in restoration.files:
            if file.is_shared and _exists(file.path):
                if _differs(file):
                    kept.append(file.path)
                continue
            disk.make_folder(os.path.dirname(file.path))
            disk.write_file(file.path, progress.counted(in_blocks(file.read()), advance))
            if not file.is_shared:
                path = os.path.relpath(file.path, os.path.dirname(transcript))
                stamps[paths.with_slashes(path)] = Stamp.of(file.path)
        with files.opened(transcript) as (span, _):
            decisions.mark_restored(span.size, hash_of_end(span))
        state = sessions.SessionState(name)
        if name == session.name:
            state.newest = max(state.newest, *session.locations)
        state.transcript_path, state.is_pruned = transcript, False
        state.stamps = dict(reversed(stamps.items()))
        state.save()
    return kept


def _differs(file: RestoredFile) -> bool:
    with files.opened(file.path) as (span, _):
        return keys.digest(span.blocks()) != keys.digest(file.read())


def _origins(session: Session) -> tuple[list[str], dict[str, list[str]]]:
    """Return the session's recorded project folders, and by place, those of the rows from there."""
    source = Decisions(session.name)
    recorded = {*source.earlier_projects}
    for _, manifest in session.snapshots:
        recorded |= whereabouts.recorded(manifest).projects
    came_from = dict(source.came_from)
    for stored in {stored for stored, _ in session.snapshots}:
        there = Whereabouts(stored).through(max(session.locations)).projects
        recorded |= there  # an agent may leave out the rows that show them
        if not stored.archive.is_local:
            place = stored.archive.place
            came_from[place] = sorted(there.union(came_from.get(place, ())))
    return sorted(recorded), came_from
