"""Making a transcript's rows true of the place, and the id, that it is restored to."""

import json
import os
import re

import re2

from archiver_claude import paths, plans


class Relocation:
    def __init__(self, old_id: str, old_transcript: str | None, new_transcript: str) -> None:
        new_root = new_transcript.removesuffix(".jsonl")
        self._old_id, self._new_root = _in_json(old_id), _in_json(new_root)
        self._new_id = _in_json(os.path.basename(new_root))
        # Only the manifest can say where a path with spaces in it starts.
        known = re2.escape(_in_json(os.path.dirname(old_transcript or "/")).rstrip(b"/") or b"\0")
        usual = rb'(?:/[^/\s"\\]+)*/projects/[^/\s"\\]+'
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        self._path = re2.compile(
            rb"(?:%s|%s)/%s(/|\.jsonl)" % (known, usual, re2.escape(self._old_id)), options
        )
        old_config = os.path.dirname(os.path.dirname(os.path.dirname(old_transcript or "")))
        self._old_plans = _in_json(f"{old_config}/{plans.FOLDER}/") if old_config else b""
        self._new_plans = _in_json(f"{paths.config_folder()}/{plans.FOLDER}/")
        self._field = re.compile(rb'("sessionId": ?")%s"' % re.escape(self._old_id))

    def apply(self, line: bytes) -> bytes:
        if b"/" + self._old_id in line:
            line = self._path.sub(lambda match: self._new_root + match[1], line)
        if len(self._old_plans) > len(b"//plans/") and self._old_plans != self._new_plans:
            line = line.replace(self._old_plans, self._new_plans)
        if self._new_id != self._old_id:
            line = self._field.sub(lambda match: match[1] + self._new_id + b'"', line)
        return line


def _in_json(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode("utf-8", "replace")
