"""What the user is told when a session starts."""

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
    messages += [_trouble_with(queue, policy) for queue in queues.every()]
    shown = [one_line(message, 600) for message in messages if message][:_MOST_SHOWN]
    shown += [one_line(message, 600) for message in notices.take(_MOST_SHOWN)]
    lines = [f"archiver: {message}" for message in shown]
    return "\n".join([*lines, "See `archiver status`."]) if lines else None


def _trouble_with(queue: queues.Queue, policy: Policy) -> str:
    if not (owed := queue.count()):
        return ""
    if queue.is_stranded(policy.destinations) and not policy.error:
        return f"{owed} not uploaded yet: their destination has left the settings"
    problem = problems.Problem(queue.topic)
    has_lasted = time.time_ns() - problem.first_seen >= keys.DAY_NS
    if problem.message and (problem.urgent or has_lasted):
        return f"{owed} not uploaded yet: {problem.message}"
    return ""
