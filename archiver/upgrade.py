"""Bringing a home folder that release 0.1.0 made up to date.

Each record is converted before it is removed, so a run that is killed can be repeated.
"""

import shutil
from typing import Any

from archiver.format import keys
from archiver.settings.environment import URL_VARIABLE, place_of
from archiver.settings.policy import Policy
from archiver.state import decisions, home, sessions
from archiver.state.decisions import Decisions
from archiver.system import disk
from archiver.transfer import receipts
from archiver.transfer.permission import Request
from archiver.transfer.queues import Queue

_SESSIONS = ("state", "sessions")
_DESTINATIONS = ("state", "destinations")


def run() -> None:
    with home.lock("upgrade"):
        policy = Policy()
        for session in disk.names_in(home.path(*_SESSIONS)):
            _upgrade_session(session, policy)
        for destination_id in disk.names_in(home.path(*_DESTINATIONS)):
            _upgrade_destination(destination_id, policy)
        for folder in (_SESSIONS, _DESTINATIONS):
            shutil.rmtree(home.path(*folder), ignore_errors=True)
        shutil.rmtree(home.path("cache"), ignore_errors=True)


def _upgrade_session(session: str, policy: Policy) -> None:
    head, decided = home.load(*_SESSIONS, session), Decisions(session)
    project, absence = home.field(head, "project", ""), head.get("away")
    home.save(head, *sessions.FOLDER, session, durable=False)
    state = sessions.SessionState(session)
    if absence == "deleted":
        decided.mark_removed({project} if project else set(), deleted=True)
    elif absence == "pruned":
        state.is_pruned = True
        state.save()
    elif absence == "restored" and state.transcript_stamp:
        decided.mark_restoring(project, [], {})
        decided.mark_restored(state.transcript_stamp.size, "")
    # A session that was never saved has a project only if a hook found that excluded.
    if project and (policy.first_excluded([project]) or not (state.user or absence)):
        decided.mark_excluded(project)
    disk.remove(home.path(*_SESSIONS, session))


def _upgrade_destination(destination_id: str, policy: Policy) -> None:
    old, queue = (*_DESTINATIONS, destination_id), Queue(destination_id)
    entry, address = policy.destinations.get(destination_id), home.load(*old, "address")
    if entry:
        queue.address_to(name=entry["name"], place=entry["place"], since=entry["since"])
    elif url := home.field(address, "url", ""):
        queue.address_to(name=URL_VARIABLE, place=place_of(url), **address)

    # Release 0.1.0 queued a snapshot older than its destination only for `push --all`.
    added = keys.snapshot_id(entry["since"] if entry else 0, "")
    for name in disk.names_in(home.path(*old, "owed")):
        session, _, snapshot_id = name.partition("~")
        request = Request.HISTORY if snapshot_id < added else Request.NEW
        queue.add(session, snapshot_id, home.load(*old, "owed", name).get("user"), request)

    place = queue.addressee().place
    for session in disk.names_in(home.path(*old, "sent")):
        receipt = home.load(*old, "sent", session)
        receipt["newest"] = max(receipt.get("snapshots") or [""])
        if place:
            decisions.mark_set_up(place, [])
            _keep_removal(session, place, receipt)
        home.save(receipt, *receipts.FOLDER, destination_id, session, durable=False)


def _keep_removal(session: str, place: str, receipt: dict[str, Any]) -> None:
    """Release 0.1.0 recorded a deletion and a pruning alike, so the stricter one is assumed."""
    if removed_through := home.field(receipt, "removed_through", ""):
        Decisions(session).mark_pruned_from(place, removed_through)
        Decisions(session).mark_deleted_from(place)
