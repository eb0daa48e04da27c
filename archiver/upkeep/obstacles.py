"""What will keep a hook from running or an upload from going, noticed before either fails."""

import os
from collections.abc import Iterable, Iterator
from importlib.util import find_spec

from archiver.agents.contract import Agent
from archiver.settings.policy import Policy
from archiver.state import decisions
from archiver.transfer import destinations


def to_hooks(agents: Iterable[Agent]) -> Iterator[str]:
    return filter(None, (agent.why_hooks_are_off(os.getcwd()) for agent in agents))


def to_uploads(policy: Policy) -> Iterator[str]:
    """An upgrade that makes archiver's environment anew drops the packages that were added."""
    for destination in destinations.configured(policy):
        for module in decisions.modules_needed(destination.place):
            if not find_spec(module):
                yield (
                    f"destination {destination.name} needs {module}, which is no longer installed; "
                    "bring its package back with `archiver plugins install`"
                )
