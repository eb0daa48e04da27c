"""Running other people's code, so that a fault is blamed on its plugin and harms no other."""

import inspect
import os
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from socket import gaierror
from typing import Any

from archiver.errors import ArchiverError, Damaged, StorageError, describe
from archiver.format import keys
from archiver.plugin_host import stray_output
from archiver.state import problems
from archiver.state.sessions import Stamp
from archiver.system.text import without_credentials
from archiver.system.threads import Background

DEADLINE_SECONDS = 10.0
TOPIC = "plugin-"


@dataclass(eq=False)
class Plugin:
    """An entry point, and what has gone wrong with it."""

    name: str
    package: str
    version: str
    takes: str = ""
    """The first line of its docstring, which says what it is for."""
    changed_ns: int = 0
    """When its code last changed. Faults of earlier code are not held against it."""
    load_error: str | None = None
    hung_in: set[str] = field(default_factory=set)

    @property
    def topic(self) -> str:
        return f"{TOPIC}{keys.short_hash(self.package, self.name, self.version)}-"

    def blame(self, stage: str, fault: str, *, urgent: bool = True) -> str:
        message = without_credentials(f"plugin {self.name!r} {fault}")
        problems.report(self.topic + stage, message, urgent=urgent)
        return message

    def clear_fault(self, stage: str) -> None:
        problems.clear(self.topic + stage)

    def faults(self) -> list[str]:
        """Return what went wrong when it was loaded, and when each of its parts last ran."""
        loading = [f"plugin {self.name!r} {self.load_error}"] if self.load_error else []
        found = problems.current(self.topic)
        return loading + [each.message for each in found if each.last_seen >= self.changed_ns]

    def read_time_of_code(self, path: str) -> None:
        """Take `changed_ns` from a module's file or, if it is in a package, from all beside it."""
        folder = os.path.dirname(path)
        paths = [path]
        if os.path.exists(os.path.join(folder, "__init__.py")):
            paths = [entry.path for entry in os.scandir(folder) if entry.name.endswith(".py")]
        self.changed_ns = max(Stamp.of(each).ctime_ns for each in paths if os.path.exists(each))

    def start(self, call: Callable[[], Any]) -> Background[Any]:
        return Background(partial(stray_output.blaming, self, call))


class Fault(Exception):
    """A plugin misbehaved, and has been reported."""

    def __init__(self, message: str, *, may_pass: bool = False) -> None:
        super().__init__(message)
        self.may_pass = may_pass


@dataclass
class PluginCall:
    """What happened while pluggy called one hook."""

    hook: str
    result_type: type | None = None
    """What a hook that gives one result must return."""
    faults: list[Fault] = field(default_factory=list)
    results: list[tuple[Plugin, Any]] = field(default_factory=list)

    def run(self, plugin: Plugin, step: Callable[[], Any]) -> Any:
        """Run some of a plugin's code within the deadline, or raise Fault."""
        if self.hook not in plugin.hung_in:
            running = plugin.start(step)
            if running.ends_within(DEADLINE_SECONDS):
                try:
                    return running.result()
                except Exception as error:
                    if self.result_type and isinstance(error, StorageError):
                        raise  # it is the answer
                    may_pass = isinstance(error, ConnectionError | TimeoutError | gaierror)
                    cause = f"raised in {self.hook}: {describe(error)}"
                    raise self._fault(plugin, cause, may_pass=may_pass) from error
            plugin.hung_in.add(self.hook)
        raise self._fault(plugin, f"hangs in {self.hook}", may_pass=True)

    def accept(self, plugin: Plugin, result: Any) -> Any:
        """Return a plugin's result, or raise Fault if it is of the wrong type."""
        if result is not None:
            if self.result_type and not isinstance(result, self.result_type):
                kind = self.result_type.__name__
                raise self._fault(plugin, f"returned something that is not an archiver.{kind}")
            self.results.append((plugin, result))
        plugin.clear_fault(self.hook)
        return result

    def _fault(self, plugin: Plugin, cause: str, *, may_pass: bool = False) -> Fault:
        self.faults.append(Fault(plugin.blame(self.hook, cause), may_pass=may_pass))
        return self.faults[-1]


current_call: ContextVar[PluginCall] = ContextVar("current_call")


def guarded_implementation(plugin: Plugin, function: Callable[..., Any]) -> Callable[..., Any]:
    """To pluggy, one that fails has returned None."""

    def guarded(*arguments: object) -> Any:
        call = current_call.get()
        own = (dict(each) if isinstance(each, dict) else each for each in arguments)
        try:
            return call.accept(plugin, call.run(plugin, partial(function, *own)))
        except Fault:
            return None

    return guarded


def guarded_wrapper(plugin: Plugin, function: Callable[..., Any]) -> Callable[..., Any]:
    """To pluggy, one that fails has left the result as it was."""

    def guarded(*arguments: object) -> Generator[None, Any, Any]:
        call, wrapper = current_call.get(), function(*arguments)
        try:
            call.run(plugin, partial(next, wrapper))
        except Fault:
            return (yield)
        result, refusal = None, None
        try:
            result = yield
        except StorageError as error:
            refusal = error
        try:
            own = call.run(plugin, partial(_finish, wrapper, result, refusal))
            call.accept(plugin, None if own is result else own)
        except Fault:
            if refusal:
                raise refusal from None
            return result
        return own

    return guarded


def _finish(wrapper: Generator[None, Any, Any], result: Any, error: Exception | None) -> Any:
    try:
        if error:
            wrapper.throw(error)
        else:
            wrapper.send(result)
    except StopIteration as end:
        return end.value
    raise RuntimeError("a wrapper must yield only once")


class GuardedAgent:
    """Stands in for an `Agent`. A bug in it reads as damage to the one session that met it."""

    def __init__(self, plugin: Plugin, agent: object) -> None:
        self._plugin, self._agent = plugin, agent

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._agent, name)
        if callable(member):
            member = partial(self._call, name, member)
            setattr(self, name, member)
        return member

    def _call(self, name: str, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            result = method(*arguments)
            if isinstance(result, Iterator):  # its code runs as it is read
                return list(result)
        except ArchiverError, OSError:
            raise
        except Exception as error:
            cause = f"raised in {name}: {describe(error)}"
            raise Damaged(self._plugin.blame("agent", cause)) from error
        return partial(self._call, name, result) if inspect.isroutine(result) else result
