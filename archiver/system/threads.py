"""Work spread over threads, and calls that are abandoned when they hang."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue

CPU_WORKERS = 4
NETWORK_WORKERS = 16
BYTES_IN_FLIGHT = 32 << 20


def in_order[Item, Result](
    work: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    weigh: Callable[[Item], int] = lambda item: 0,
) -> Iterator[Result]:
    """Like `map`, on threads. It reads ahead only while the items weigh under BYTES_IN_FLIGHT."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return

    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers)
    running: deque[tuple[Future[Result], int]] = deque()
    load = 0
    try:
        for item in chain((first.pop(0) for _ in range(2)), items):
            weight = weigh(item)
            while running and (load + weight > BYTES_IN_FLIGHT or len(running) >= 2 * workers):
                load -= running[0][1]
                yield running.popleft()[0].result()
            running.append((pool.submit(work, item), weight))
            load += weight
        while running:
            yield running.popleft()[0].result()
    except KeyboardInterrupt, GeneratorExit:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    except BaseException:
        pool.shutdown(cancel_futures=True)  # the caller may hold a lock that the work relies on
        raise
    pool.shutdown()


type _Inbox = SimpleQueue[tuple[Callable[[], None], threading.Lock]]
_idle_threads: list[_Inbox] = []


def _serve(inbox: _Inbox) -> None:
    """Each call to a storage runs on a thread, and starting a new one costs more than most."""
    while True:
        run, running = inbox.get()
        run()
        del run  # it holds the result
        _idle_threads.append(inbox)
        running.release()


class Background[Result]:
    """A call that starts now, on a thread that never keeps the process alive."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self._error: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()
        try:
            inbox = _idle_threads.pop()
        except IndexError:
            inbox = SimpleQueue()
            threading.Thread(target=_serve, args=(inbox,), daemon=True).start()
        inbox.put((partial(self._run, call), self._running))

    def _run(self, call: Callable[[], Result]) -> None:
        try:
            self._result = call()
        except SystemExit as error:
            self._error = RuntimeError(f"it called exit({error.code!r})")
        except BaseException as error:
            self._error = error

    def ends_within(self, seconds: float | None) -> bool:
        has_ended = self._running.acquire(timeout=-1 if seconds is None else seconds)
        if has_ended:
            self._running.release()
        return has_ended

    def result(self) -> Result:
        """Wait for the call, then return what it returned or raise what it raised."""
        self.ends_within(None)
        if self._error:
            raise self._error
        return self._result
