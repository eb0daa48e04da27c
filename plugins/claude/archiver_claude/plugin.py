"""Claude Code's sessions."""

import archiver
from archiver_claude.agent import AGENT


@archiver.hookimpl
def archiver_agents() -> list[archiver.Agent]:
    return [AGENT]
