"""What is saved, owed, held back and failing, as far as this machine can tell by itself."""

import os
from collections import Counter
from collections.abc import Callable, Iterator

import msgspec

from archiver.agents import hook_file
from archiver.agents.contract import Agent
from archiver.agents.hook_file import HookFile
from archiver.capture import spool
from archiver.errors import ArchiverError, describe
from archiver.format import keys
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents, registry
from archiver.reading import listing, room
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import decisions, home, problems, store
from archiver.system.text import without_credentials
from archiver.transfer import destinations, queueing, queues
from archiver.transfer.permission import Hold
from archiver.transfer.queues import Queue
from archiver.upkeep import obstacles

_INSTALL = "archiver install"


class DestinationStatus(msgspec.Struct):
    """What one destination is owed, and why it may not have it."""

    name: str
    url: str | None
    """None if the valid settings no longer have it."""
    owed: int
    error: str | None
    failing_since: str | None
    held_back: dict[Hold, int]
    """Sessions whose newest snapshot is not sent there, by reason."""


class Status(msgspec.Struct):
    """What `archiver status --json` prints."""

    ok: bool
    home: str
    user: str
    installed_in: list[str]
    environment_url: str | None
    sessions: int
    snapshots: int
    newest: str | None
    unsealed: int
    store_bytes: int
    cache_bytes: int
    excluded: int
    destinations: list[DestinationStatus]
    problems: list[str]


def gather(warn: Callable[[str], object]) -> Status:
    policy, archive = Policy(), store.open_store()
    entries = [item.entry for item in listing.whole_log(archive)]
    entries.sort(key=lambda entry: entry.id)
    newest = {archive.session(entry.user, entry.session): entry.id for entry in entries}
    excluded = {d.session for d in decisions.every() if policy.first_excluded(d.excluded_in)}
    places = _destinations(policy, newest, excluded)
    installed_in, broken_hooks = _hooks(warn)

    blocking = list(filter(None, [policy.error, *broken_hooks, *_stoppages(policy)]))
    return Status(
        ok=not blocking and not any(place.error for place in places),
        home=home.path(),
        user=policy.user,
        installed_in=installed_in,
        environment_url=without_credentials(environment.url() or "") or None,
        sessions=len(newest),
        snapshots=len(entries),
        newest=entries[-1].snapshot.created if entries else None,
        unsealed=len(spool.waiting()),
        store_bytes=room.of_folder(home.path("store")),
        cache_bytes=room.of_folder(home.path("cache")),
        excluded=len(excluded),
        destinations=places,
        problems=blocking + _past_faults(),
    )


def _stoppages(policy: Policy) -> Iterator[str]:
    yield from obstacles.to_uploads(policy)
    for topic in (problems.SPOOL, problems.SWEEP):
        yield problems.Problem(topic).message
    for queue in destinations.stranded(policy):
        yield destinations.describe_stranded(queue, policy)


def _past_faults() -> list[str]:
    """Return what has gone wrong, but holds nothing up."""
    faults = [fault for plugin in registry.load().plugins for fault in plugin.faults()]
    return list(filter(None, [problems.Problem(problems.HOOK).message, *faults]))


def _destinations(
    policy: Policy, newest: dict[StoredSession, str], excluded: set[str]
) -> list[DestinationStatus]:
    found = []
    for destination in destinations.to_push(policy):
        held: dict[str, Hold] = {}
        if not destination.is_from_environment:
            held = queueing.held_back(destination, policy, newest)
            held |= dict.fromkeys(excluded, Hold.EXCLUDED)
        found.append(_status(destination.name, destination.shown_url, destination.queue, held))
    out_of_force = queues.every() if policy.error else destinations.stranded(policy)
    return found + [_status(queue.id, None, queue, {}) for queue in out_of_force if queue.owed()]


def _status(name: str, url: str | None, queue: Queue, held: dict[str, Hold]) -> DestinationStatus:
    owed, problem = queue.count(), problems.Problem(queue.topic)
    is_failing = bool(owed and problem.message)
    return DestinationStatus(
        name=name,
        url=url,
        owed=owed,
        error=problem.message if is_failing else None,
        failing_since=keys.timestamp_at(problem.first_seen) if is_failing else None,
        held_back=dict(Counter(held.values())),
    )


def _hooks(warn: Callable[[str], object]) -> tuple[list[str], list[str]]:
    """Return the settings files that have the hook, and why any of those hooks cannot run."""
    installed_in, broken = list[str](), list[str]()
    for agent in agents.every():
        before = len(installed_in)
        for file, install in _hook_files(agent, warn):
            if file.is_registered and file.path not in installed_in:
                installed_in.append(file.path)
                broken += _faults_of(file, install)
        if len(installed_in) > before:
            broken += obstacles.to_hooks([agent])
    return installed_in, broken


def _hook_files(agent: Agent, warn: Callable[[str], object]) -> Iterator[tuple[HookFile, str]]:
    """Yield each file that the client reads hooks from, with the command that writes it, if any."""
    for project, command in ((None, _INSTALL), (os.getcwd(), f"{_INSTALL} --scope project")):
        try:
            if file := agent.hook_file(project):
                yield file, command
        except (ArchiverError, OSError) as error:
            warn(describe(error))
    for file in (*agent.managed_hook_files(), *agent.shared_hook_files(os.getcwd())):
        yield file, ""


def _faults_of(file: HookFile, install: str) -> Iterator[str]:
    advice = f"; run `{install}{file.agent_option}`" if install else ""
    for entry in file.entries(file.events[0]).values():
        if cause := hook_file.why_it_cannot_run(entry, is_users_own=install == _INSTALL):
            yield f"the hook in {file.path} cannot run: {cause}{advice}"
    if step := file.next_step():
        yield step
