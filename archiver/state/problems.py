"""Failures in the background, kept until they are over so that none goes unseen."""

import time

from archiver.state import home
from archiver.system import disk

HOOK = "hook"
SPOOL = "spool"
SWEEP = "sweep"


class Problem:
    """The latest failure of one kind of work. Its message is empty if there is none."""

    def __init__(self, topic: str) -> None:
        record = home.load("state", "problems", topic)
        self.topic = topic
        self.message = home.field(record, "message", "")
        # True for what the user must mend, and False for an outage that may pass.
        self.urgent = home.field(record, "urgent", False)
        self.first_seen = home.field(record, "first_seen", 0)
        self.last_seen = home.field(record, "last_seen", 0)


def report(topic: str, message: str, *, urgent: bool = True) -> None:
    problem = Problem(topic)
    if problem.message != message:
        home.log(message)
    problem.message, problem.urgent, problem.last_seen = message[:2000], urgent, time.time_ns()
    problem.first_seen = problem.first_seen or problem.last_seen
    try:
        home.save(vars(problem), "state", "problems", topic, durable=False)
    except OSError:
        pass  # on a full disk, the caller's own error is all that can be given


def clear(topic: str) -> None:
    disk.remove(home.path("state", "problems", topic))


def current(prefix: str = "") -> list[Problem]:
    topics = disk.names_in(home.path("state", "problems"))
    found = (Problem(topic) for topic in topics if topic.startswith(prefix))
    return [problem for problem in found if problem.message]
