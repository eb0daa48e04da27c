"""The installed plugins, loaded and called so that one's fault harms no other."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from socket import gaierror
from typing import Any

import pluggy

from archiver.errors import AccessDenied, StorageError, describe
from archiver.format import keys
from archiver.format.snapshot import Snapshot
from archiver.plugin_host import hooks, stray_output
from archiver.state import problems
from archiver.storage.contract import Storage
from archiver.system.text import without_credentials
from archiver.system.threads import Background

DEADLINE_SECONDS = 10.0
OWN_PACKAGE = "archiver"


@dataclass(eq=False)
class Plugin:
    name: str
    package: str
    version: str
    takes: str = ""
    """The first line of its docstring, which says what URLs it takes."""
    load_error: str | None = None
    hung_in: set[str] = field(default_factory=set)

    @property
    def topic(self) -> str:
        return f"plugin-{keys.short_hash(self.package, self.name, self.version)}-"

    def blame(self, stage: str, fault: str, *, urgent: bool = True) -> str:
        message = without_credentials(f"plugin {self.name!r} {fault}")
        problems.report(self.topic + stage, message, urgent=urgent)
        return message

    def absolve(self, stage: str) -> None:
        problems.clear(self.topic + stage)

    def faults(self) -> list[str]:
        """Return what went wrong when it was loaded, and when each of its parts last ran."""
        loading = [f"plugin {self.name!r} {self.load_error}"] if self.load_error else []
        return loading + [problem.message for problem in problems.current(self.topic)]

    def start(self, call: Any) -> Background[Any]:
        return Background(partial(stray_output.blaming, self, call))


class Registry:
    def __init__(self) -> None:
        self._manager = pluggy.PluginManager(hooks.GROUP)
        self._manager.add_hookspecs(hooks)
        self._modules: dict[Plugin, object] = {}
        # pluggy asks the last registered first, so the bundled ones go in before the others.
        points = sorted(
            entry_points(group=hooks.GROUP), key=lambda p: (_package(p) != OWN_PACKAGE, p.name)
        )
        self.plugins = [
            Plugin(p.name, _package(p), p.dist.version if p.dist else "") for p in points
        ]
        deadline = time.monotonic() + DEADLINE_SECONDS
        for plugin, point in zip(self.plugins, points, strict=True):
            loading = plugin.start(point.load)
            if loading.ends_within(max(deadline - time.monotonic(), DEADLINE_SECONDS / 3)):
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
        name = f"{plugin.package}:{plugin.name}"
        try:
            self._manager.register(module, name)
            self._manager.check_pending()
        except (pluggy.PluginValidationError, ValueError) as error:
            self._manager.unregister(name=name)
            plugin.load_error = f"has a wrong hook: {' '.join(str(error).split())}"
            return
        if self._manager.get_hookcallers(module):
            self._modules[plugin] = module
        else:
            plugin.load_error = "has no hook; mark its functions with @archiver.hookimpl"

    def open_storage(self, url: str, options: Mapping[str, Any]) -> tuple[Plugin, Storage]:
        hook, faults = "archiver_open_storage", []
        outage: _Fault | None = None
        for plugin in self._implementers(hook):
            try:
                storage = self._call(plugin, hook, url=url, options=dict(options))
            except _Fault as fault:
                faults.append(str(fault))
                if fault.may_pass:
                    outage = fault
                continue
            if isinstance(storage, Storage):
                return plugin, storage
            if storage is not None:
                faults.append(
                    plugin.blame(hook, "returned something that is not an archiver.Storage")
                )
        if outage:
            raise StorageError(str(outage))
        faults += [
            fault for plugin in self.plugins if plugin.load_error for fault in plugin.faults()
        ]
        installed = ", ".join(plugin.name for plugin in self.plugins)
        raise AccessDenied(
            "; ".join([f"no plugin takes {url}", *faults, f"installed: {installed}"])
            + " (`archiver plugins` tells what each takes)"
        )

    def announce(self, snapshot: Snapshot, destination: str) -> None:
        hook = "archiver_snapshot_stored"
        for plugin in self._implementers(hook):
            try:
                self._call(plugin, hook, snapshot=snapshot, destination=destination)
            except StorageError as error:
                plugin.blame(hook, f"raised in {hook}: {describe(error)}")
            except _Fault:
                continue  # it is on record, and the upload stands

    def _implementers(self, hook: str) -> list[Plugin]:
        plugin_of = {id(module): plugin for plugin, module in self._modules.items()}
        implementations = getattr(self._manager.hook, hook).get_hookimpls()
        return [
            plugin_of[id(implementation.plugin)] for implementation in reversed(implementations)
        ]

    def _call(self, plugin: Plugin, hook: str, **arguments: object) -> Any:
        if hook not in plugin.hung_in:
            others = [module for other, module in self._modules.items() if other is not plugin]
            call = plugin.start(
                partial(self._manager.subset_hook_caller(hook, others), **arguments)
            )
            if call.ends_within(DEADLINE_SECONDS):
                try:
                    result = call.result()
                except StorageError:
                    raise
                except Exception as error:
                    may_pass = isinstance(error, ConnectionError | TimeoutError | gaierror)
                    fault = plugin.blame(hook, f"raised in {hook}: {describe(error)}")
                    raise _Fault(fault, may_pass=may_pass) from error
                plugin.absolve(hook)
                return result
            plugin.hung_in.add(hook)
        raise _Fault(plugin.blame(hook, f"hangs in {hook}"), may_pass=True)


class _Fault(Exception):
    """A plugin misbehaved, and has been reported."""

    def __init__(self, message: str, *, may_pass: bool) -> None:
        super().__init__(message)
        self.may_pass = may_pass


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
