"""Making a transcript's rows true of the place, and the id, that it is restored to."""

import os
import re

from archiver.agents.moving import NAME, SEPARATOR, MovedFolder, in_json, pattern_of
from archiver.system.paths import parent
from archiver_claude import paths, plans

_ANY_PROJECT = b"(?:[A-Za-z]:)?(?:%s%s)*%sprojects%s%s" % (
    SEPARATOR,
    NAME,
    SEPARATOR,
    SEPARATOR,
    NAME,
)


class Relocation:
    """Rewrites a session's id, and the paths of its own folder and of its plans."""

    def __init__(self, old_id: str, old_transcript: str | None, new_transcript: str) -> None:
        new_root = new_transcript.removesuffix(".jsonl")
        self._old_id, self._new_id = in_json(old_id), in_json(os.path.basename(new_root))
        self._id_field = re.compile(rb'("sessionId": ?")%s"' % re.escape(self._old_id))
        # Only the manifest can say where a path with spaces in it starts.
        old_project = pattern_of(parent(old_transcript or "") or "\0")
        old_root = b"(?:%s|%s)%s%s" % (old_project, _ANY_PROJECT, SEPARATOR, pattern_of(old_id))
        self._own_folder = MovedFolder(old_root, new_root)
        self._plans = None
        if old_config := parent(old_transcript or "", 3):
            new_plans = os.path.join(paths.config_folder(), plans.FOLDER)
            self._plans = MovedFolder(pattern_of(f"{old_config}/{plans.FOLDER}"), new_plans)

    def apply(self, line: bytes) -> bytes:
        if b"/" + self._old_id in line or b"\\" + self._old_id in line:
            line = self._own_folder.apply(line)
        if self._plans and plans.FOLDER.encode() in line:
            line = self._plans.apply(line)
        if self._new_id != self._old_id:
            line = self._id_field.sub(lambda match: match[1] + self._new_id + b'"', line)
        return line
