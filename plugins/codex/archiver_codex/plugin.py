"""Codex CLI's sessions."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import archiver
from archiver.agents.contract import OnError
from archiver.agents.values import record, text
from archiver_codex import paths, rows
from archiver_codex.hook import HOOK


class Codex(archiver.Agent):
    """Codex CLI. It calls a transcript a rollout, and a session a thread."""

    name = "codex"
    label = "Codex"
    hook = HOOK

    def transcripts(self, on_error: OnError) -> Iterator[str]:
        return _without_subagents(paths.rollouts(paths.config_folder(), on_error), on_error)

    def transcripts_in(self, folder: str, on_error: OnError) -> Iterator[str]:
        return _without_subagents(super().transcripts_in(folder, on_error), on_error)

    def session_id(self, path: str) -> str | None:
        with suppress(OSError):  # saving it meets this again, and reports it
            return paths.header_of(path).get("id")
        return None

    def rows(self, line: bytes) -> list[archiver.Row]:
        return rows.rows_on(line)

    def sidecars(self, session: archiver.LiveSession) -> dict[str, str]:
        """Each subagent has a rollout of its own, which names its parent."""
        if not (config := paths.config_folder_of(session.transcript)):
            return {}
        # In a sweep, all rollouts are read once. For one session, only those begun since its day.
        since = os.path.basename(session.transcript)[: len("rollout-2027-01-04")]
        if session.listings.get(config, ("~",))[0] > since:
            since = "" if config in session.listings else since
            every = paths.rollouts(config, session.on_error)
            later = (path for path in every if os.path.basename(path) >= since)
            session.listings[config] = since, _by_parent(later, session.on_error)
        children, found, parents = session.listings[config][1], {}, [session.session_id]
        for parent in parents:
            for thread_id, path in children.get(parent, []):
                found[session.path_of(f"subagents/{os.path.basename(path)}")] = path
                if thread_id not in parents:
                    parents.append(thread_id)
        return found

    def title(self, transcript: str, session_id: str, tail: bytes) -> str | None:
        mentions = [line for line in tail.split(b"\n") if b'"thread_name_updated"' in line]
        named = [record(record(line).get("payload")) for line in mentions]
        if config := paths.config_folder_of(transcript):
            with suppress(OSError), open(f"{config}/session_index.jsonl", "rb") as index:
                named += [record(line) for line in index if session_id.encode() in line]
        return next(filter(None, (text(row.get("thread_name")) for row in reversed(named))), None)

    def hook_file(self, project: str | None) -> archiver.HookFile:
        from archiver_codex.settings import CodexHooks

        folder = os.path.join(project, ".codex") if project else paths.config_folder()
        return CodexHooks(self.name, os.path.join(folder, "hooks.json"))

    def why_new_id(self, saved: archiver.SavedSession) -> str:
        return "its sandbox and approval settings are left out, so that yours apply"

    def restore(self, saved: archiver.SavedSession, session_id: str) -> archiver.Restoration:
        from archiver_codex import restoring

        return restoring.restore(saved, session_id)


def _by_parent(rollouts: Iterable[str], on_error: OnError) -> dict[str, list[tuple[str, str]]]:
    """Return each rollout's id and path, by its parent's id. A session's own are under ""."""
    found = defaultdict(list)
    for path in rollouts:
        try:
            header = paths.header_of(path)
        except FileNotFoundError:
            continue
        except OSError as error:
            on_error(error)
            continue
        found[text(header.get("parent_thread_id"))].append((text(header.get("id")), path))
    return found


def _without_subagents(rollouts: Iterable[str], on_error: OnError) -> Iterator[str]:
    """A subagent is saved with its parent, if that is here and in Codex's own folder."""
    by_parent = _by_parent(rollouts, on_error)
    known = {thread_id for threads in by_parent.values() for thread_id, _ in threads} - {""}
    for parent, threads in by_parent.items():
        for _, path in threads:
            if parent not in known or not paths.config_folder_of(path):
                yield path


@archiver.hookimpl
def archiver_agents() -> list[archiver.Agent]:
    return [Codex()]
