"""The installed plugins, loaded and called so that one's fault harms no other."""

import os
import re
import threading
import time
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, cast

import pluggy

from archiver.agents.contract import Agent
from archiver.errors import AccessDenied, StorageError, describe
from archiver.format import keys
from archiver.format.snapshot import Snapshot
from archiver.plugin_host import hooks, isolation
from archiver.plugin_host.isolation import GuardedAgent, Plugin, PluginCall
from archiver.storage.contract import Storage
from archiver.system.threads import Background

OWN_PACKAGE = "archiver"


class Registry:
    """pluggy's manager, with every hook implementation guarded."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(hooks.GROUP)
        self._manager.add_hookspecs(hooks)
        # pluggy asks the last registered first, so the bundled ones go in before the others.
        points = sorted(
            entry_points(group=hooks.GROUP), key=lambda p: (_package(p) != OWN_PACKAGE, p.name)
        )
        self.plugins = [
            Plugin(p.name, _package(p), p.dist.version if p.dist else "") for p in points
        ]
        allowed = isolation.DEADLINE_SECONDS
        deadline = time.monotonic() + allowed
        for plugin, point in zip(self.plugins, points, strict=True):
            loading = plugin.start(point.load)
            if loading.ends_within(max(deadline - time.monotonic(), allowed / 3)):
                self._register(plugin, loading)
            else:
                plugin.load_error = "hangs when it is imported"

    def _register(self, plugin: Plugin, loading: Background[Any]) -> None:
        try:
            module = loading.result()
        except Exception as error:
            plugin.load_error = f"cannot be imported: {describe(error)}"
            return
        plugin.takes = (module.__doc__ or "").strip().partition("\n")[0]
        if os.path.isfile(path := getattr(module, "__file__", None) or ""):
            plugin.read_time_of_code(path)
        name = f"{plugin.package}:{plugin.name}"
        try:
            self._manager.register(module, name)
            self._manager.check_pending()
        except (pluggy.PluginValidationError, ValueError) as error:
            self._manager.unregister(name=name)
            plugin.load_error = f"has a wrong hook: {' '.join(str(error).split())}"
            return
        callers = self._manager.get_hookcallers(module) or []
        own = {each for hook in callers for each in hook.get_hookimpls() if each.plugin is module}
        for implementation in own:
            self._guard(plugin, implementation)
        if not own:
            plugin.load_error = "has no hook; mark its functions with @archiver.hookimpl"

    @staticmethod
    def _guard(plugin: Plugin, implementation: pluggy.HookImpl) -> None:
        is_wrapper = implementation.wrapper or implementation.hookwrapper
        guard = isolation.guarded_wrapper if is_wrapper else isolation.guarded_implementation
        implementation.function = guard(plugin, implementation.function)  # type: ignore[misc]

    def _call(self, call: PluginCall, **arguments: object) -> Any:
        token = isolation.current_call.set(call)
        try:
            return getattr(self._manager.hook, call.hook)(**arguments)
        finally:
            isolation.current_call.reset(token)

    def open_storage(self, url: str, options: Mapping[str, Any]) -> tuple[Plugin, Storage]:
        call = PluginCall("archiver_open_storage", Storage)
        storage = self._call(call, url=url, options=dict(options))
        if isinstance(storage, Storage) and call.results:
            return call.results[-1][0], storage
        if outages := [fault for fault in call.faults if fault.may_pass]:
            raise StorageError(str(outages[-1]))
        faults = [str(fault) for fault in call.faults]
        faults += [
            fault for plugin in self.plugins if plugin.load_error for fault in plugin.faults()
        ]
        installed = ", ".join(plugin.name for plugin in self.plugins)
        raise AccessDenied(
            "; ".join([f"no plugin takes {url}", *faults, f"installed: {installed}"])
            + " (`archiver plugins` tells what each takes)"
        )

    @cached_property
    def agents(self) -> list[Agent]:
        """By name. Where two have one name, it is the one whose plugin was asked first."""
        call, found = PluginCall("archiver_agents"), dict[str, Agent]()
        self._call(call)
        for plugin, given in call.results:
            for agent in given if isinstance(given, list | tuple) else [given]:
                name = getattr(agent, "name", None)
                if isinstance(agent, Agent) and re.fullmatch(keys.AGENT, str(name)):
                    found.setdefault(agent.name, cast(Agent, GuardedAgent(plugin, agent)))
                else:
                    plugin.blame(call.hook, "gave something that is not a named archiver.Agent")
        return [found[name] for name in sorted(found)]

    def announce_stored(self, snapshot: Snapshot, destination: str) -> None:
        self._call(
            PluginCall("archiver_snapshot_stored"), snapshot=snapshot, destination=destination
        )

    def announce_sealed(self, snapshot: Snapshot) -> None:
        self._call(PluginCall("archiver_snapshot_sealed"), snapshot=snapshot)


def _package(point: EntryPoint) -> str:
    return point.dist.name if point.dist else ""


_loading = threading.Lock()
_loaded: list[Registry] = []


def load() -> Registry:
    """Return this process's plugins, loading them the first time."""
    with _loading:
        if not _loaded:
            _loaded.append(Registry())
    return _loaded[0]
