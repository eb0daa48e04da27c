"""Rewriting the paths in a restored transcript, which may come from another system."""

import json

import re2

from archiver.system import paths

SEPARATOR = rb"(?:/|\\\\)"
NAME = rb'[^/\s"\\]+'


def in_json(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode("utf-8", "replace")


def pattern_of(path: str) -> bytes:
    """Return what matches a path in a line of JSON, with either kind of slash."""
    names = paths.with_slashes(path).split("/")
    return SEPARATOR.join(re2.escape(in_json(name)) for name in names)


class MovedFolder:
    """Points the paths under a folder, and that of the `.jsonl` beside it, at its new place."""

    def __init__(self, old_pattern: bytes, new_path: str) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        rest = rb"(\.jsonl|(?:%s%s)+|%s)" % (SEPARATOR, NAME, SEPARATOR)
        self._old = re2.compile(b"(?:%s)%s" % (old_pattern, rest), options)
        self._new = in_json(new_path)

    def apply(self, line: bytes) -> bytes:
        changed: bytes = self._old.sub(lambda match: self._moved(match[0], match[1]), line)
        return changed

    def _moved(self, whole: bytes, rest: bytes) -> bytes:
        was_on_windows = not whole.startswith(b"/")
        if was_on_windows and not paths.IS_WINDOWS:
            rest = rest.replace(b"\\\\", b"/")
        elif paths.IS_WINDOWS and not was_on_windows:
            rest = rest.replace(b"/", b"\\\\")
        return self._new + rest
