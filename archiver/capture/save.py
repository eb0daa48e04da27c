"""Saving sessions from their files, with no hook: `save`, `install` and the sweep."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from archiver.capture import files, seal
from archiver.capture.tickets import Capture, Header, Part
from archiver.claude import paths
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.settings.policy import Policy, environment_user
from archiver.state import sessions
from archiver.system import posix, progress
from archiver.system.text import well_formed, without_credentials
from archiver.system.threads import CPU_WORKERS, in_order

IDLE_NS = 5 * 60 * 10**9
_DATED_COPY = re.compile(r"(.+)-([0-9]{13})")


class Source(NamedTuple):
    """A transcript file. Sorted, a session's dated copies come in order and before its own."""

    session_id: str
    undated: bool
    time: int
    path: str
    size: int


@dataclass
class Outcome:
    saved: int = 0
    unchanged: int = 0
    excluded: int = 0
    deleted: int = 0
    failures: list[str] = field(default_factory=list)


class Saver:
    def __init__(self, policy: Policy, *, with_extra_url: bool = False) -> None:
        self._policy = policy
        self._with_extra_url = with_extra_url
        self._loose = cache(paths.loose_subagents)
        self._clients_own = os.path.realpath(paths.projects_folder()) + "/"
        self.outcome = Outcome()

    def save(self, places: Iterable[str]) -> Outcome:
        """Save the transcripts at these paths, or anywhere under them."""
        return self._save_all(source for place in places for source in self._find(place))

    def sweep(self, except_session: str | None = None, idle_ns: int = 0) -> Outcome:
        """Save every session on this machine that has changed, and then been left alone."""
        root = paths.projects_folder()
        folders = (os.path.join(root, name) for name in posix.names_in(root))
        return self._save_all(
            source
            for folder in folders
            for source in self._in_folder(folder, posix.names_in(folder))
            if keys.name_of(source.session_id) != except_session
            and abs(time.time_ns() - source.time) >= idle_ns
        )

    def _find(self, place: str) -> Iterator[Source]:
        place = os.path.abspath(place)
        if not os.path.isdir(place):
            yield _source(place)
            return
        for folder, subfolders, names in os.walk(place, onerror=self._note_failure):
            yield from self._in_folder(folder, names)
            if os.path.isfile(folder + ".jsonl"):
                subfolders[:] = set(subfolders) - set(paths.SIDECAR_FOLDERS)
            elif "projects" in subfolders and "history.jsonl" in names:  # the client's own folder
                subfolders[:] = ["projects"]

    def _in_folder(self, folder: str, names: list[str]) -> Iterator[Source]:
        others = {"history.jsonl"} if os.path.isdir(f"{folder}/projects") else set()
        for session_id, subagents in self._loose(folder).items():
            if f"{session_id}.jsonl" in names:
                others.update(subagents)
        for name in names:
            if name.lower().endswith(".jsonl") and name not in others and not name.startswith("."):
                try:
                    yield _source(os.path.join(folder, name))
                except FileNotFoundError:
                    continue

    def _save_all(self, sources: Iterable[Source]) -> Outcome:
        by_session: dict[str, list[Source]] = {}
        for source in sorted(set(sources)):
            by_session.setdefault(source.session_id, []).append(source)
        changed = [group for group in map(self._changed, by_session.values()) if group]
        total = sum(map(_size, changed))
        with progress.bar("saving", total) as advance:
            thorough = total <= files.THOROUGH_BUDGET
            jobs = in_order(
                lambda group: self._save_session(group, thorough, advance),
                changed,
                CPU_WORKERS,
                _size,
            )
            for results in jobs:
                self.outcome.saved += results.count(True)
                self.outcome.unchanged += results.count(False)
        return self.outcome

    def _changed(self, group: list[Source]) -> list[Source]:
        """Leave out the files that need no reading."""
        head = sessions.Head(keys.name_of(group[0].session_id))
        if head.away == "deleted":
            self.outcome.deleted += 1
            return []
        changed = [
            s for s in group if not (s.path == head.transcript_path and self._is_unchanged(s, head))
        ]
        self.outcome.unchanged += len(group) - len(changed)
        projects = [head.project, *(paths.project_of(source.path) for source in changed)]
        if changed and any(map(self._policy.excludes, projects)):
            self.outcome.excluded += 1
            return []
        return changed

    def _is_unchanged(self, source: Source, head: sessions.Head) -> bool:
        stem = paths.file_stem(source.session_id, head.session)
        loose = self._loose(os.path.dirname(source.path)).get(source.session_id, [])
        found = files.sidecar_files(source.path, stem, loose) | {stem + ".jsonl": source.path}
        try:
            return head.is_unchanged({path: sessions.stamp(os.stat(found[path])) for path in found})
        except OSError:
            return False

    def _save_session(
        self, group: list[Source], thorough: bool, advance: progress.Advance
    ) -> list[bool]:
        results = []
        for source in group:
            try:
                began = time.monotonic_ns()
                with files.opened(source.path) as (span, stamp):
                    capture = Capture(self._header(source, stamp, began), [span])
                    made = seal.seal(
                        capture, thorough=thorough, loose_subagents=self._loose, advance=advance
                    )
                results.append(made is not None)
            except (ArchiverError, OSError, ValueError) as error:
                self.outcome.failures.append(f"{source.path} was not saved: {describe(error)}")
        return results

    def _header(self, source: Source, stamp: list[int], began: int) -> Header:
        policy, ended = self._policy, time.monotonic_ns()
        head = sessions.Head(keys.name_of(source.session_id))
        project = head.project or paths.project_of(source.path)
        changed = stamp[1] if source.undated else source.time
        is_copy = not source.undated or self._is_copy(source.path, stamp[1], head)
        url = policy.extra_url() if self._with_extra_url else None
        extra = url and policy.extra_id()
        name = paths.file_stem(source.session_id, head.session) + ".jsonl"
        # No head remembers a copy, so its id must come out the same however often it is saved.
        nonce = keys.short_hash(head.session, changed, stamp[0]) if is_copy else os.urandom(4).hex()
        return Header(
            session_id=source.session_id,
            transcript_path=source.path,
            user=policy.user,
            project=project,
            time=min(max(changed, 0), time.time_ns()),
            nonce=nonce,
            event=seal.SAVE,
            parts=[Part(name, [], stamp[0], stamp)],
            began=began,
            ended=ended,
            destinations=policy.owed_to(project, changed) + ([extra] if extra else []),
            extra_url=url and without_credentials(url),
            pinned_user=environment_user(),
            is_copy=is_copy,
        )

    def _is_copy(self, path: str, changed_ns: int, head: sessions.Head) -> bool:
        """Tell a second file of a session from its own, which the client sometimes moves."""
        if head.transcript_path in (None, path):
            return False
        if os.path.realpath(path) == os.path.realpath(head.transcript_path or ""):
            return False
        newer = all(changed_ns >= stamp[1] for stamp in list(head.stamps.values())[:1])
        return not (newer and os.path.realpath(path).startswith(self._clients_own))

    def _note_failure(self, error: OSError) -> None:
        self.outcome.failures.append(describe(error))


def _source(path: str) -> Source:
    status = os.stat(path)
    stem = well_formed(os.path.splitext(os.path.basename(path))[0])
    if match := _DATED_COPY.fullmatch(stem):
        return Source(match[1], False, int(match[2]) * 10**6, path, status.st_size)
    return Source(stem, True, status.st_mtime_ns, path, status.st_size)


def _size(group: list[Source]) -> int:
    return sum(source.size for source in group)
