"""A hook that was asked to wait for its upload. The worker uploads; the hook only watches."""

import time
from collections.abc import Sequence

from archiver.agents import figures
from archiver.agents.event import Event
from archiver.capture import spool
from archiver.errors import ArchiverError
from archiver.plugin_host import agents
from archiver.settings.policy import Policy
from archiver.state import hook_memory, problems
from archiver.system.span import Span
from archiver.transfer.queues import Queue

_SHARE_OF_TIMEOUT = 0.75
_OUTAGE_SECONDS = 5
_POLL_SECONDS = 0.01


def usage(agent: str, session: str, given: Event, descriptor: int) -> float | None:
    """Return how full the context is, in percent, from what the hook can see."""
    subagent, blocks = bool(given.agent_id), Span.whole(descriptor).blocks_backward()
    context = figures.context(agents.named(agent).rows, blocks, subagent=subagent)
    window = context.window or hook_memory.window(session, context.model, subagent=subagent)
    return figures.complete(given.figures, context.tokens, window)["usage_percent"]


def until_uploaded(
    session: str,
    destinations: Sequence[str],
    policy: Policy,
    timeout: float,
    started: float,
    asked_ns: int,
) -> None:
    """Return once a session has reached its destinations, or raise why it has not."""
    if policy.error:
        raise ArchiverError(policy.error)
    allowed = timeout * _SHARE_OF_TIMEOUT
    queues = [Queue(name) for name in destinations]
    while topics := _unfinished(session, queues):
        waited = time.monotonic() - started
        failures = [each for each in map(problems.Problem, topics) if each.last_seen >= asked_ns]
        hopeless = [each for each in failures if each.urgent or waited > _OUTAGE_SECONDS]
        if len(hopeless) == len(topics) or waited > allowed:
            cause = failures[0].message if failures else f"it is still going after {waited:.0f} s"
            raise ArchiverError(f"the session is saved here, but not uploaded: {cause}")
        time.sleep(_POLL_SECONDS)


def _unfinished(session: str, queues: list[Queue]) -> list[str]:
    """Return the topics under which the work that remains would report a failure."""
    if queues and spool.waiting(session):
        return [problems.SPOOL]
    return [queue.topic for queue in queues if queue.owed_of(session)]
