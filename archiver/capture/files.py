"""Putting a session's files into the local store, keeping every segment that is already there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from archiver.capture import spool
from archiver.claude import paths
from archiver.errors import Damaged
from archiver.format import compression, cutting, keys
from archiver.format.archive import StoredSession
from archiver.format.manifest import File, Manifest, Segment
from archiver.state import home, sessions
from archiver.system import posix, progress
from archiver.system.span import Span
from archiver.system.threads import CPU_WORKERS, in_order

THOROUGH_BUDGET = 4 << 20
"""So many new bytes get zstd's slowest level, which costs the worker about half a second."""


def sidecar_files(transcript: str, stem: str, loose: list[str]) -> dict[str, str]:
    """Return where each of a session's other files is, by its path in the manifest."""
    root, folder = os.path.splitext(transcript)[0], os.path.dirname(transcript)
    found = {
        paths.sidecar_path(stem, name): f"{root}/{name}" for name in paths.sidecars(transcript)
    }
    return found | {name: f"{folder}/{name}" for name in loose if paths.is_plain_name(name)}


@contextmanager
def opened(path: str) -> Iterator[tuple[Span, list[int]]]:
    """Yield all of a file as it is now, and its stamp."""
    descriptor = posix.open_regular(path)
    try:
        status = os.fstat(descriptor)
        cutting.refuse_if_huge(path, status.st_size)
        yield Span(descriptor, 0, status.st_size), sessions.stamp(status)
    finally:
        os.close(descriptor)


class FileWriter:
    def __init__(
        self,
        folder: StoredSession,
        previous: Manifest | None,
        thorough: bool,
        advance: progress.Advance,
    ) -> None:
        self._folder = folder
        self._root = home.path("store", folder.prefix)
        self._previous = {file.path: file for file in previous.files} if previous else {}
        self._known = {keys.undated(s.key): s for s in (previous.segments if previous else ())}
        self._budget = THOROUGH_BUDGET if thorough else 0
        self._advance = advance

    def intact(self) -> dict[str, File]:
        """Return the previous snapshot's files whose segments are all still on disk."""
        files = self._previous.items()
        return {path: file for path, file in files if all(map(self._is_on_disk, file.segments))}

    def write(self, path: str, base: list[Segment], rest: Span) -> File:
        before = self._previous[path].segments if path in self._previous else []
        if before[: len(base)] == base:  # another snapshot may have been sealed since the hook ran
            more = []
            for segment in before[len(base) :]:
                if not self._is_on_disk(segment):
                    break
                more.append(segment)
            more = more[: cutting.reusable(rest, [(s.key, s.size) for s in more])]
            base, rest = base + more, rest.after(kept := sum(segment.size for segment in more))
            self._advance(kept)

        level = compression.FAST
        if rest.size <= self._budget:
            level, self._budget = compression.THOROUGH, self._budget - rest.size
        pieces = cutting.cut(rest, of_rows=path.endswith(".jsonl"))
        new = in_order(
            lambda piece: self._store(*piece, level),
            pieces,
            CPU_WORKERS,
            lambda piece: piece[0].size,
        )
        return File.of(path, [*base, *new])

    def _store(self, span: Span, whole_rows: bool, level: int) -> Segment:
        content = span.read()
        key = keys.segment_key(keys.digest([content]), whole_rows)
        segment = self._known.get(keys.undated(key))
        if not (segment and self._is_on_disk(segment)):
            segment = Segment(key, len(content), self._put(key, content, level))
        self._advance(len(content))
        return segment

    def _put(self, key: str, content: bytes, level: int) -> int:
        # An earlier snapshot may name this very object, with its size, so a sound one must stay.
        if os.path.exists(self._root + key):
            try:
                return len(self._folder.read_with_frame(Segment(key, len(content)))[1])
            except Damaged:
                pass
        frame = compression.compress(content, level)
        self._folder.put_segment(key, frame, {})
        return len(frame)

    def _is_on_disk(self, segment: Segment) -> bool:
        return spool.is_on_disk(self._root + segment.key, segment.stored)
