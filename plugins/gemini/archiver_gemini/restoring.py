"""Putting a session where `gemini --resume` finds it, dated so that the client keeps it."""

import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import chain, count

import archiver
from archiver.agents import names
from archiver.agents.contract import Read
from archiver.agents.moving import MovedFolder, in_json, pattern_of
from archiver.agents.values import record, records, text
from archiver.system.paths import parent
from archiver_gemini import paths, rows


def restore(saved: archiver.SavedSession, session_id: str) -> archiver.Restoration:
    folder = _project_folder(saved.project)
    marker = os.path.join(folder, paths.MARKER)
    files = []
    if not paths.owner_of(folder):
        owner = os.fsencode(os.path.normcase(saved.project))  # as the client spells it
        files.append(archiver.RestoredFile(marker, lambda: [owner], True))
    for path, read in saved.sidecars.items():
        kind, _, name = names.sidecar_name(path).partition("/")
        own = f"chats/{session_id}" if kind == "subagents" else f"tool-outputs/session-{session_id}"
        files.append(archiver.RestoredFile(f"{folder}/{own}/{name or kind}", read))
    name = time.strftime(f"session-%Y-%m-%dT%H-%M-{session_id[:8]}.jsonl", time.gmtime())
    transcript = partial(_transcript, saved, session_id, folder)
    files.append(archiver.RestoredFile(os.path.join(folder, "chats", name), transcript))
    return archiver.Restoration(files, f"gemini --resume {session_id}")


def _project_folder(project: str) -> str:
    """Return the folder that the client has for a project, or would now take."""
    for folder in paths.project_folders():
        if os.path.normcase(paths.owner_of(folder) or "") == os.path.normcase(project):
            return folder
    slug = re.sub("[^a-z0-9]+", "-", os.path.basename(project).lower()).strip("-") or "project"
    root = os.path.join(paths.config_folder(), "tmp", slug)
    candidates = chain([root], (f"{root}-{number}" for number in count(1)))
    return next(folder for folder in candidates if not paths.owner_of(folder))


def _transcript(saved: archiver.SavedSession, session_id: str, folder: str) -> Iterator[bytes]:
    old_outputs = f"{parent(saved.saved_from or '', 2)}/tool-outputs/session-{saved.session_id}"
    new_outputs = os.path.join(folder, "tool-outputs", f"session-{session_id}")
    outputs = MovedFolder(pattern_of(old_outputs), new_outputs)
    old_id, new_id = (b'"%s"' % in_json(each) for each in (saved.session_id, session_id))
    for line in _as_log(saved.lines):
        line = outputs.apply(line).replace(old_id, new_id)
        if row := record(line):
            # On a resume, the client would let the model into each of these folders.
            for fields in (row, record(row.get("$set"))):
                fields.pop("directories", None)
            yield json.dumps(row, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    # The client deletes a session whose last update is old.
    now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    yield json.dumps({"$set": {"sessionId": session_id, "lastUpdated": now}}).encode() + b"\n"


def _as_log(read: Read) -> Iterable[bytes]:
    """Turn an old version's one document into a header and a line for each message."""
    first = next(iter(read()), b"")
    if not rows.opens_document(first) and "messages" not in record(first):
        return read()
    if not text((document := record(b"".join(read()))).get("sessionId")):
        raise archiver.ArchiverError(
            "this session is one JSON document, which cannot be cut; leave out --compaction"
        )
    messages = records(document.pop("messages", None))
    return (json.dumps(row, ensure_ascii=False).encode() for row in [document, *messages])
