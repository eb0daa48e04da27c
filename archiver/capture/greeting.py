"""What the user is told when a session starts."""

from __future__ import annotations

import time

from archiver.format import keys
from archiver.state import notices, problems
from archiver.system.text import one_line
from archiver.transfer import queues

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archiver.settings.policy import Policy

_MOST_SHOWN = 3


def for_user(policy: Policy) -> str | None:
    """Tell at once of what must be mended, and of an outage once it has lasted a day."""
    messages = [policy.error] if policy.error else []
    for topic in (problems.HOOK, problems.SPOOL, problems.SWEEP):
        messages.append(problems.Problem(topic).message)
    problems.clear(problems.HOOK)  # it is over, and has now been told
    for queue in queues.every():
        problem, owed = problems.Problem(queue.topic), queue.count()
        lasting = time.time_ns() - problem.first_seen >= keys.DAY_NS
        if owed and queue.is_stranded(policy.destinations) and not policy.error:
            messages.append(f"{owed} not uploaded yet: their destination has left the settings")
        elif owed and problem.message and (problem.urgent or lasting):
            messages.append(f"{owed} not uploaded yet: {problem.message}")
    shown = [one_line(message, 600) for message in messages if message][:_MOST_SHOWN]
    shown += [one_line(message, 600) for message in notices.take(_MOST_SHOWN)]
    lines = [f"archiver: {message}" for message in shown]
    return "\n".join([*lines, "See `archiver status`."]) if lines else None
