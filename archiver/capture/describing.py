"""The manifest of a new snapshot: its figures, its title, and when it was last active."""

import time
from itertools import islice

from archiver.agents import activity, figures
from archiver.agents.event import PRE_COMPACT
from archiver.capture.survey import Survey
from archiver.format import checkpoints, keys
from archiver.format.manifest import File, Manifest
from archiver.state import home, hook_memory
from archiver.system import native
from archiver.system.span import lines
from archiver.system.text import well_formed


def manifest_of(survey: Survey, files: list[File], *, replaces_previous: bool) -> Manifest:
    header, previous = survey.header, survey.previous
    figures_found, token_source = _figures(survey)
    project = _project(survey)
    snapshot_id = survey.snapshot_id
    if previous and replaces_previous:
        snapshot_id = snapshot_id.removesuffix(header.capture_id) + checkpoints.run_of(previous.id)
    return Manifest(
        id=snapshot_id,
        capture_id=header.capture_id,
        created=keys.timestamp_at(header.time),
        agent=header.agent,
        user=survey.state.user,
        session_id=well_formed(header.session_id),
        project=project,
        cwd=header.cwd or (previous and previous.cwd) or project,
        transcript_path=well_formed(header.transcript_path),
        title=_title(survey),
        event=header.event,
        agent_id=header.agent_id,
        trigger=header.trigger,
        custom_instructions=header.custom_instructions,
        token_source=token_source,
        last_active=_last_active(survey),
        machine=keys.short_hash(native.host_name(), home.path()),
        folders=survey.hidden_folders,
        files=files,
        **figures_found,  # type: ignore[arg-type]
    )


def _figures(survey: Survey) -> tuple[dict[str, float | None], str | None]:
    """Return the four figures, and where the token count came from."""
    given, is_subagent = survey.header.figures or {}, survey.header.agent_id is not None
    context = figures.Context(None, None)
    if not is_subagent or len(survey.contents) > 1:
        blocks = survey.blocks_backward(survey.contents[-1])
        context = figures.context(survey.agent.rows, blocks, subagent=is_subagent)
    session = survey.state.session
    window = context.window or hook_memory.window(session, context.model, subagent=is_subagent)
    source = None
    if given.get("token_count") is not None:
        source = "payload"
    elif context.tokens is not None:
        source = "transcript"
    return figures.complete(given, context.tokens, window), source


def _project(survey: Survey) -> str | None:
    """A session's project is fixed at its first save, until it is restored elsewhere."""
    known = survey.newest.project if survey.newest else None
    project = (
        survey.decisions.restored_to or known or survey.header.project or _first_folder(survey)
    )
    return well_formed(project) if project else None


def _first_folder(survey: Survey) -> str | None:
    opening = islice(lines(survey.blocks(survey.contents[0])), 200)
    folders = (row.folder for line in opening for row in survey.agent.rows(line))
    return next(filter(None, folders), None)


def _title(survey: Survey) -> str | None:
    header, transcript, previous = survey.header, survey.contents[0], survey.previous
    tail = transcript.rest.last(figures.TITLE_SCAN_SIZE).read()
    if given := survey.agent.title(header.transcript_path, header.session_id, tail):
        return well_formed(figures.shortened(given))
    earlier = previous.title if previous else None
    if previous and earlier and previous.transcript.size > figures.TITLE_SCAN_SIZE:
        return earlier  # a first prompt is withdrawn early on, if at all
    return figures.opening_title(survey.agent.parser(), survey.blocks(transcript), earlier)


def _last_active(survey: Survey) -> str | None:
    times = [activity.time_ns(survey.previous.last_active) if survey.previous else 0]
    if said := activity.last_said(survey.agent.rows, survey.blocks_backward(survey.contents[0])):
        times.append(min(said.time_ns, time.time_ns()))
    if survey.header.event == PRE_COMPACT:
        times.append(survey.header.time)
    return keys.timestamp_at(max(times)) if max(times) else None
