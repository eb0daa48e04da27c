"""Putting snapshots in destinations' queues, and counting those that are held back."""

import time
from collections import Counter

from archiver.errors import Damaged
from archiver.format import checkpoints, keys
from archiver.format.manifest import Manifest
from archiver.format.stored_session import StoredSession
from archiver.settings import environment
from archiver.settings.policy import Policy
from archiver.state import notices
from archiver.transfer import destinations, permission
from archiver.transfer.destinations import Destination
from archiver.transfer.permission import Evidence, Gate, Hold, Request, Terms
from archiver.transfer.queues import Queue
from archiver.transfer.receipts import Receipt

CHECKPOINT_INTERVAL_NS = 10 * 60 * 10**9

_REASONS = {
    Hold.EXCLUDED: "excluded",
    Hold.OUTSIDE_PROJECTS: "outside its projects",
    Hold.DELETED: "deleted there",
    Hold.PRUNED: "pruned there",
    Hold.TOO_OLD: "from before it was added",
    Hold.SOMEONE_ELSES: "of other users",
}


def queue_new(
    stored: StoredSession,
    manifest: Manifest,
    queue: Queue,
    policy: Policy,
    *,
    user: str | None,
    may_wait: bool,
) -> None:
    """Queue a snapshot that was just sealed, if it may go."""
    if entry := policy.destinations.get(queue.id):
        queue.address_to(name=entry["name"], place=entry["place"], since=entry["since"])
    addressee, terms = queue.addressee(), permission.terms_of(queue.id, policy)
    if not addressee.place:  # it was removed after the hook ran
        return
    try:
        evidence = Gate(stored).evidence(manifest, addressee.place, terms)
    except Damaged:  # it cannot be judged yet, and the push reports why
        queue.add(stored.name, manifest.id, user)
        return
    hold = permission.why_held(evidence, terms, Request.NEW)
    if not hold:
        queue.add(stored.name, manifest.id, user, may_wait=may_wait)
        for earlier in queue.owed_of(stored.name):
            if checkpoints.holder_of(earlier, [manifest.id]):
                queue.remove(stored.name, earlier)
    elif hold is Hold.OUTSIDE_PROJECTS:
        _tell_if_it_crossed(stored.name, queue, evidence, terms)


def due(queue: Queue) -> dict[str, list[str]]:
    """Return what is owed, but for the checkpoints of sessions that were uploaded a moment ago."""
    found = {}
    for session, snapshot_ids in queue.owed().items():
        may_wait = all(queue.entry(session, each).may_wait for each in snapshot_ids)
        if not may_wait or not 0 <= _since_last_upload(queue, session) < CHECKPOINT_INTERVAL_NS:
            found[session] = snapshot_ids
    return found


def _since_last_upload(queue: Queue, session: str) -> int:
    return time.time_ns() - Receipt.load(queue.id, session).sent_at


def _tell_if_it_crossed(session: str, queue: Queue, evidence: Evidence, terms: Terms) -> None:
    outside = permission.outside_projects(evidence, terms.projects or [])
    if len(outside) < len(evidence.folders.projects):
        notices.tell_once(
            f"{session}~{queue.id}",
            f"session {session} is saved here, but not sent to {queue.addressee().name}, because "
            f"it has also been in {outside[0]}, which is outside that destination's `projects`",
        )


def history_destinations(policy: Policy) -> list[Destination]:
    """Return where `push --all` goes. A project may set ARCHIVER_URL, so it is the last resort."""
    return destinations.written_to(policy) or [
        each for each in destinations.in_force(policy) if each.is_from_environment
    ]


def queue_history(
    destination: Destination, policy: Policy, sessions: list[StoredSession]
) -> Counter[Hold]:
    """Queue every snapshot that may go. Return how many sessions were held back, by reason."""
    destinations.adopt_stranded(destination, policy)
    destination.address_queue()
    terms, held = permission.terms_of(destination.id, policy), Counter[Hold]()
    user, request = environment.user(), Request.HISTORY
    for stored in sessions:
        gate, hold = Gate(stored), None
        for snapshot_id, manifest_keys in stored.manifests().items():
            try:
                manifest = stored.read_any(manifest_keys)
                hold = gate.why_held(manifest, destination.place, terms, request)
            except Damaged:  # it cannot be judged yet, and the push reports why
                hold = None
            if not hold:
                destination.queue.add(stored.name, snapshot_id, user, request, durable=False)
        if hold:
            held[hold] += 1
    return held


def held_back(
    destination: Destination, policy: Policy, newest: dict[StoredSession, str]
) -> dict[str, Hold]:
    """Return, by session, why each of these newest snapshots is not at a destination."""
    terms, owed = permission.terms_of(destination.id, policy), destination.queue.owed()
    held = {}
    for stored, snapshot_id in newest.items():
        if stored.name in owed or snapshot_id == Receipt.load(destination.id, stored.name).newest:
            continue
        try:
            manifest = stored.read_manifest(keys.manifest_key(snapshot_id))
            if manifest.copied_from == destination.place:
                continue
            if hold := Gate(stored).why_held(manifest, destination.place, terms, Request.NEW):
                held[stored.name] = hold
        except Damaged:
            continue  # `verify` reports it
    return held


def describe(held: Counter[Hold]) -> str:
    return ", ".join(f"{held[hold]:,} {_REASONS[hold]}" for hold in Hold if held[hold])
