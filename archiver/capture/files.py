"""Putting a session's files into the local store, keeping every segment that is already there."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

import msgspec

from archiver.capture import spool
from archiver.errors import Damaged
from archiver.format import checkpoints, compression, cutting, keys
from archiver.format.manifest import File, Manifest, Segment
from archiver.format.stored_session import StoredSession
from archiver.state import home
from archiver.state.sessions import Stamp
from archiver.system import disk, progress
from archiver.system.span import Span
from archiver.system.threads import CPU_WORKERS, in_order

THOROUGH_BUDGET = 4 << 20
"""So many new bytes get zstd's slowest level, which costs the worker about half a second."""


@contextmanager
def opened(path: str) -> Iterator[tuple[Span, Stamp]]:
    """Yield all of a file as it is now, and its stamp."""
    descriptor = disk.open_regular(path)
    try:
        stamp = Stamp.of(descriptor)
        cutting.refuse_if_huge(path, stamp.size)
        yield Span(descriptor, 0, stamp.size), stamp
    finally:
        os.close(descriptor)


class Content(NamedTuple):
    """A file that is to be saved: the stored segments that it starts with, and the rest."""

    path: str
    base: list[Segment]
    rest: Span


class Baseline:
    """An earlier snapshot, as far as a new one can build on it. It only reads."""

    def __init__(self, stored: StoredSession, manifest: Manifest | None) -> None:
        self._stored = stored
        self._root = home.path("store", stored.prefix)
        self.files = {file.path: file for file in manifest.files} if manifest else {}
        segments = manifest.segments if manifest else []
        self._by_content = {keys.undated(segment.key): segment for segment in segments}

    def sound(self, segment: Segment) -> Segment | None:
        """Return a segment as it is on disk now; None if it is missing or damaged."""
        if spool.is_on_disk(self._root + segment.key, segment.stored):
            return segment
        try:  # a repair compresses it again, which changes its size
            _, frame = self._stored.read_with_frame(segment)
        except Damaged:
            return None
        return msgspec.structs.replace(segment, stored=len(frame))

    def with_content(self, key: str) -> Segment | None:
        """Return the segment that has this key's content, whatever its date."""
        known = self._by_content.get(keys.undated(key))
        return known and self.sound(known)

    def whole_file(self, path: str) -> File | None:
        if not (file := self.files.get(path)):
            return None
        segments = self._sound_start(file.segments)
        return File.of(path, segments) if len(segments) == len(file.segments) else None

    def extended(self, content: Content) -> Content:
        """Move into a file's base every further segment that its rest starts with."""
        path, base, rest = content
        before = self.files[path].segments if path in self.files else []
        if [segment.key for segment in before[: len(base)]] != [segment.key for segment in base]:
            return content
        more = self._sound_start(before[len(base) :])
        more = more[: cutting.reusable(rest, [(segment.key, segment.size) for segment in more])]
        return Content(path, base + more, rest.after(sum(segment.size for segment in more)))

    def has(self, content: Content) -> bool:
        """Tell whether a file, once extended, is exactly as it was."""
        path, base, rest = content
        file = self.whole_file(path)
        size = sum(segment.size for segment in base) + rest.size
        return file is not None and file.size == size and self.is_held_by(content)

    def is_held_by(self, content: Content) -> bool:
        """Tell whether a file, once extended, starts with all that it had before."""
        path, base, rest = content
        before = self.files[path].segments if path in self.files else []
        if [s.digest for s in before[: len(base)]] != [s.digest for s in base[: len(before)]]:
            return False
        for segment in before[len(base) :]:
            if keys.digest(rest.first(segment.size).blocks()) != segment.digest:
                return False
            rest = rest.after(segment.size)
        return True

    def _sound_start(self, segments: list[Segment]) -> list[Segment]:
        return list(filter(None, takewhile(bool, map(self.sound, segments))))


class FileWriter:
    """Cuts, compresses and stores the part of each file that the store lacks."""

    def __init__(
        self,
        stored: StoredSession,
        baseline: Baseline,
        settled: set[str],
        advance: progress.Advance,
        *,
        thorough: bool,
        is_checkpoint: bool,
    ) -> None:
        """`settled` has the keys of the segments that stay whatever this snapshot does."""
        self._stored, self._baseline, self._advance = stored, baseline, advance
        self._settled, self._is_checkpoint = settled, is_checkpoint
        self._budget = THOROUGH_BUDGET if thorough else 0
        self.holds_baseline = True
        """False once a file has been written that lacks some of its earlier bytes."""

    def write(self, content: Content, *, is_transcript: bool = False) -> File:
        self.holds_baseline &= self._baseline.is_held_by(content)
        path, base, rest = content
        self._advance(sum(segment.size for segment in base))
        is_passing = self._is_checkpoint and is_transcript  # its segments will soon be merged
        if path.endswith(".jsonl"):
            base, rest = self._merged(base, rest, is_passing)
        level = self._level(rest.size, is_passing)
        new = in_order(
            lambda piece: self._store(piece[0].read(), piece[1], level),
            cutting.cut(rest, of_rows=path.endswith(".jsonl")),
            CPU_WORKERS,
            lambda piece: piece[0].size,
        )
        return File.of(path, [*base, *new])

    def _merged(
        self, base: list[Segment], rest: Span, is_passing: bool
    ) -> tuple[list[Segment], Span]:
        """Make one segment of the small ones at a file's end, and of the new rows if they fit."""
        settled = len(list(takewhile(lambda segment: segment.key in self._settled, base)))
        sizes = [(segment.key, segment.size) for segment in base]
        start = checkpoints.merge_from(sizes, settled, rest.size, is_checkpoint=self._is_checkpoint)
        added = rest.first(0)
        if start < len(base) and rest.size <= cutting.USUAL_SEGMENT_SIZE:
            added = cutting.whole_lines(rest)
        if len(base) - start + bool(added.size) < 2:
            return base, rest
        try:
            content = b"".join([*map(self._stored.read, base[start:]), added.read()])
        except Damaged:  # `verify --repair` can mend it only where it is
            return base, rest
        merged = self._store(content, True, self._level(len(content), is_passing))
        return [*base[:start], merged], rest.after(added.size)

    def _level(self, size: int, is_passing: bool) -> int:
        if is_passing or size > self._budget:
            return compression.FAST
        self._budget -= size
        return compression.THOROUGH

    def _store(self, content: bytes, whole_rows: bool, level: int) -> Segment:
        key, size = keys.segment_key(keys.digest([content]), whole_rows), len(content)
        # An older snapshot may name today's key too, with its size, so a sound object must stay.
        segment = self._baseline.with_content(key) or self._baseline.sound(Segment(key, size))
        if not segment:
            frame = compression.compress(content, level)
            self._stored.put_segment(key, frame, {})
            segment = Segment(key, size, len(frame))
        self._advance(size)
        return segment
