"""May this snapshot go to this destination? Every route asks here, just before it sends."""

from enum import StrEnum
from typing import NamedTuple

from archiver.agents import activity
from archiver.agents.event import PRE_COMPACT
from archiver.errors import ArchiverError
from archiver.format import keys
from archiver.format.manifest import Folders, Manifest
from archiver.format.stored_session import StoredSession
from archiver.plugin_host import agents
from archiver.settings import projects
from archiver.settings.policy import Policy
from archiver.state.decisions import Decisions
from archiver.transfer.whereabouts import Whereabouts


class Request(StrEnum):
    """Why a snapshot is being sent."""

    NEW = ""
    """It was just saved."""
    HISTORY = "history"
    """The user asked for older snapshots too."""
    COPY = "copy"
    """The user asked for a copy, in which other people's sessions keep their names."""


class Hold(StrEnum):
    """Why a snapshot may not go."""

    EXCLUDED = "excluded"
    OUTSIDE_PROJECTS = "outside_projects"
    DELETED = "deleted"
    PRUNED = "pruned"
    TOO_OLD = "too_old"
    SOMEONE_ELSES = "someone_elses"


class Terms(NamedTuple):
    """What the settings say of a destination."""

    exclude: list[str]
    projects: list[str] | None = None
    added_ns: int = 0
    user: str = ""
    """The name that this machine's own sessions go under."""


class Evidence(NamedTuple):
    """What a snapshot, and the user's decisions about its session, say."""

    snapshot_id: str
    folders: Folders
    active_ns: int
    """When it was last compacted, or a prompt or a reply was dated."""
    came_from_there: frozenset[str] = frozenset()
    """The project folders of rows that were restored from this destination."""
    deleted_there: bool = False
    pruned_through: str = ""
    is_someone_elses: bool = False
    """True if `copy` brought it here, and it has another user's name."""


def why_held(evidence: Evidence, terms: Terms, request: Request) -> Hold | None:
    """Return why a snapshot must stay on this machine, or None if it may go."""
    if any(projects.excluded(folder, terms.exclude) for folder in evidence.folders.all):
        return Hold.EXCLUDED
    if terms.projects is not None and (
        not evidence.folders.projects or outside_projects(evidence, terms.projects)
    ):
        return Hold.OUTSIDE_PROJECTS
    if evidence.is_someone_elses and request is not Request.COPY:
        return Hold.SOMEONE_ELSES
    if evidence.deleted_there:
        return Hold.DELETED
    if (pruned := evidence.pruned_through) and (
        evidence.snapshot_id <= pruned or evidence.active_ns <= keys.time_of(pruned)
    ):
        return Hold.PRUNED
    if request is Request.NEW and evidence.active_ns < terms.added_ns:
        return Hold.TOO_OLD
    return None


def refuse_if_private(session: str, evidence: Evidence, terms: Terms, destination: str) -> None:
    """Explain why a session that the user named may not go, if its folders are the reason."""
    hold = why_held(evidence, terms, Request.COPY)
    if hold is Hold.EXCLUDED:
        folder = min(f for f in evidence.folders.all if projects.excluded(f, terms.exclude))
        raise ArchiverError(f"{session} has been in {folder}, which `exclude` covers")
    if hold is Hold.OUTSIDE_PROJECTS:
        outside = ", ".join(outside_projects(evidence, terms.projects or [])) or "no known folder"
        raise ArchiverError(
            f"{session} has been in {outside}; "
            f"add that to the `projects` of {destination} to send it"
        )


def outside_projects(evidence: Evidence, patterns: list[str]) -> list[str]:
    own = evidence.folders.projects - evidence.came_from_there
    return sorted(folder for folder in own if not projects.matches(folder, patterns))


def terms_of(destination_id: str, policy: Policy) -> Terms:
    """ARCHIVER_URL has no `projects`, and takes what its own process saves, however old."""
    entry = policy.destinations.get(destination_id)
    if not entry:
        return Terms(policy.exclude, user=policy.user)
    return Terms(policy.exclude, entry["projects"], entry["since"], policy.user)


class Gate:
    """Gathers the evidence on one local session's snapshots."""

    def __init__(self, stored: StoredSession) -> None:
        self._stored = stored
        self._decisions = Decisions(stored.name)
        self._whereabouts = Whereabouts(stored)

    def why_held(
        self, manifest: Manifest, place: str, terms: Terms, request: Request
    ) -> Hold | None:
        return why_held(self.evidence(manifest, place, terms), terms, request)

    def evidence(self, manifest: Manifest, place: str, terms: Terms) -> Evidence:
        decisions, folders = self._decisions, Folders()
        if terms.exclude or terms.projects is not None:  # otherwise no row need be read
            folders = self._whereabouts.of(manifest)
            folders |= Folders(projects=frozenset(decisions.earlier_projects))
        # A folder that the session has been in on this machine is judged, wherever it came from.
        here = {manifest.project, *(manifest.folders or Folders()).projects}
        return Evidence(
            snapshot_id=manifest.id,
            folders=folders,
            active_ns=active_ns(self._stored, manifest),
            came_from_there=frozenset(decisions.came_from.get(place, ())) - here,
            deleted_there=place in decisions.deleted_from,
            pruned_through=decisions.pruned_through.get(place, ""),
            is_someone_elses=is_someone_elses(manifest, terms.user),
        )


def is_someone_elses(manifest: Manifest, user: str) -> bool:
    return bool(manifest.copied_from) and keys.name_of(manifest.user) != keys.name_of(user)


def active_ns(stored: StoredSession, manifest: Manifest) -> int:
    if manifest.last_active:
        return activity.time_ns(manifest.last_active)
    if manifest.event == PRE_COMPACT:
        return activity.time_ns(manifest.created)
    parse = agents.named(manifest.agent).rows
    said = activity.last_said(parse, stored.read_backward(manifest.transcript.segments))
    return said.time_ns if said else 0
