"""Work spread over the processors, where threads would only wait for each other.

`multiprocessing` would run the caller's main script again, or fork a process that has threads.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from queue import Queue, ShutDown
from typing import IO, Any, NamedTuple

from archiver.errors import ArchiverError, describe
from archiver.system import native
from archiver.system.span import reuse_large_buffers
from archiver.system.threads import Background

_MOST_HELPERS = 8
_HELPER = f"""
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:] = pickle.load(sys.stdin.buffer)
import {__name__}
{__name__}.serve()
"""


class _End(NamedTuple):
    """A helper's last word."""

    error: Exception | None


def spread[Job, Result](
    work: Callable[[list[Job]], Iterable[Result]],
    jobs: list[Job],
    seconds_for: Callable[[Job], float],
) -> Generator[Result]:
    """Give each helper process a share of the jobs, and yield their results as they come.

    `seconds_for` estimates a job's time. Work too short to repay starting a helper is done here.
    """
    seconds = [seconds_for(job) for job in jobs]
    count = min(os.process_cpu_count() or 1, _MOST_HELPERS, len(jobs), int(sum(seconds) / 0.25))
    if count < 2:
        yield from work(jobs)
        return
    shares: list[list[Job]] = [[] for _ in range(count)]
    loads = [0.0] * count
    for job, its_seconds in zip(jobs, seconds, strict=True):
        lightest = loads.index(min(loads))
        shares[lightest].append(job)
        loads[lightest] += its_seconds

    results: Queue[Any] = Queue(4 * count)
    with ExitStack() as running:
        running.callback(results.shutdown)
        for share in shares:
            helper = subprocess.Popen(
                [sys.executable, "-EP", "-c", _HELPER],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            running.callback(helper.wait)
            running.callback(helper.kill)
            Background(partial(_converse, helper, (work, share), results))
        while count:
            result = results.get()
            if not isinstance(result, _End):
                yield result
            elif result.error:
                raise result.error
            else:
                count -= 1


def _converse(helper: subprocess.Popen[bytes], task: object, results: Queue[Any]) -> None:
    assert helper.stdin and helper.stdout
    try:
        with helper.stdin as request, helper.stdout as replies:
            _send(sys.path, request)
            _send(task, request)
            while not isinstance(result := pickle.load(replies), _End):
                results.put(result)
    except Exception as error:
        result = _End(ArchiverError(f"a helper process failed: {describe(error)}"))
    with suppress(ShutDown):  # the caller has stopped reading
        results.put(result)


def serve() -> None:
    """Be a helper: do the task on stdin, and stop at once if the parent goes."""
    import gc

    gc.set_threshold(50_000)
    native.share_heaps()
    reuse_large_buffers()
    replies = open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(2, 1)  # a plugin may print
    work, jobs = pickle.load(sys.stdin.buffer)
    parent = os.dup(0)  # on Windows, loading a DLL hangs while stdin itself is being read
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    Background(lambda: (os.read(parent, 1), os._exit(1)))
    try:
        for result in work(jobs):
            _send(result, replies)
        _send(_End(None), replies)
    except (ArchiverError, OSError) as error:
        _send(_End(error), replies)
    os._exit(0)


def _send(value: object, stream: IO[bytes]) -> None:
    stream.write(pickle.dumps(value))
    stream.flush()
