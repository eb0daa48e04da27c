"""Finding an agent's plugin by its name."""

from importlib import import_module

from archiver.agents import hook
from archiver.agents.contract import Agent
from archiver.agents.names import DEFAULT_AGENT
from archiver.errors import Damaged


class NoPlugin(Damaged):
    """A snapshot's rows cannot be read here, though its bytes can."""


def named(name: str) -> Agent:
    """The default agent is loaded without pluggy, which is slower than most commands."""
    if name == DEFAULT_AGENT:
        default: Agent = import_module(f"{hook.package_of(DEFAULT_AGENT)}.agent").AGENT
        return default
    known = {agent.name: agent for agent in every()}
    if name not in known:
        raise NoPlugin(
            f"no plugin for the agent {name[:64]!r} is installed here, only for {', '.join(known)}"
        )
    return known[name]


def others() -> list[Agent]:
    from archiver.plugin_host import registry

    return [agent for agent in registry.load().agents if agent.name != DEFAULT_AGENT]


def every() -> list[Agent]:
    return [named(DEFAULT_AGENT), *others()]


def chosen(name: str | None) -> list[Agent]:
    """Return what `--agent` names."""
    return every() if name == "all" else [named(name or DEFAULT_AGENT)]
