"""A session that is saved at every turn."""

import json
import os
from functools import partial
from unittest.mock import patch

from archiver_s3.storage import S3Storage

from benchmarks.bench import (
    against,
    archiver,
    duration,
    medians,
    needed,
    timed,
    usage,
    use_hook_command,
)
from benchmarks.inputs import MB
from benchmarks.writing import NODE_COPY
from tests.support.inside import finish_turn
from tests.support.machine import files_in
from tests.support.servers import Relay

TURNS, TURN_SIZE = 1000, 3000


class Talk:
    """A session that grows by real rows, a turn at a time."""

    def __init__(self, bench, machine):
        self.machine, self.session = machine, machine.session(bench.corpus.new_id())
        self._rows, self._turns = self._usual_rows(bench.corpus), 0

    @staticmethod
    def _usual_rows(corpus):
        while True:
            yield from (row for row in corpus.usual().splitlines(True) if len(row) < 10 * TURN_SIZE)

    def one_turn(self):
        self._turns += 1
        self.session.append(next(self._rows))
        while self.session.path.stat().st_size < self._turns * TURN_SIZE:
            self.session.append(next(self._rows))
        return self.session.says(f"Go on to step {self._turns}.")

    def until(self, turns, **env):
        """Hook and worker run in this process, since a real one lingers for late rows."""
        with patch.dict(os.environ, self.machine.env | env, clear=True):
            while self._turns < turns:
                finish_turn(self.one_turn())


def _stop(session):
    return json.dumps(session.payload("Stop")).encode()


def _room(folder):
    sizes = [path.stat().st_size for path in files_in(folder)]
    return sum(sizes), len(sizes)


def turns(bench):
    talk = Talk(bench, machine := bench.machine())

    def one_more_turn():
        worker = usage(machine, "hook", stdin=_stop(talk.one_turn())).cpu_seconds
        return worker, archiver(machine, "search", "the")

    costs = []
    for turn in (10, TURNS):
        talk.until(turn - 9)
        archiver(machine, "search", "the")
        costs.append(medians(9, one_more_turn))
    machine.hook(talk.session, "SessionEnd")
    machine.settle()
    (once := bench.machine())("save", talk.session.path)
    assert machine.get(talk.session.id) == talk.session.data

    yield f"{TURNS:,} turns, {len(talk.session.data) / MB:.1f} MB", "", "compared with", "ratio"
    for unit, own, base in zip(
        ("bytes", "files"), _room(machine.store), _room(once.store), strict=True
    ):
        yield (
            f"the store at the end, in {unit}",
            f"{own:,}",
            f"one save: {base:,}",
            f"{own / base:.2f}",
        )
    for label, early, late in zip(
        ("the hook's and worker's CPU", "the next `search`"), *costs, strict=True
    ):
        yield label, duration(late), f"at turn 10: {duration(early)}", f"{late / early:.2f}"


def awaited(bench):
    talk = Talk(bench, machine := bench.machine())
    machine("destination", "add", "team", bucket := bench.new_path())
    talk.until(TURNS, ARCHIVER_WAIT="1")
    size, _ = _room(bucket)
    requests = _requests_of_a_cold_get(bench, bucket, talk.session)
    talk.until(2 * TURNS, ARCHIVER_WAIT="1")
    yield "a destination that gets every turn", f"{TURNS:,} turns", "twice as many", "a cold `get`"
    yield "", f"{size / MB:.2f} MB", f"{_room(bucket)[0] / size:.2f}×", f"{requests} requests"


def _requests_of_a_cold_get(bench, folder, session):
    reader, relay = bench.machine("bob"), Relay(bench.s3.endpoint)
    bench.callback(relay.become, "down")
    url = f"s3://{bench.s3.new_bucket()}/claude"
    storage = S3Storage(url, bench.s3.options)
    for path in files_in(folder / "v1"):
        storage.put(str(path.relative_to(folder)), path.read_bytes(), {})
    storage.close()
    reader.env |= bench.s3.env | {"AWS_ENDPOINT_URL": relay.endpoint}
    assert len(reader.get(session.id, "--from", url)) == len(session.data)
    return relay.requests


def stop(bench):
    machine = bench.machine()
    bench.connect(machine)
    use_hook_command(machine)
    (machine.home / "copy.js").write_text(NODE_COPY)
    small, large = (bench.corpus.session(machine, size * MB) for size in (3, 500))

    def contest(session, agent, event):
        payload = json.dumps(bench.corpus.grow(session, TURN_SIZE).payload(event)).encode()
        own = archiver(machine, "hook", "--agent", agent, stdin=payload)
        return own, timed(machine, needed("node"), machine.home / "copy.js", stdin=_stop(small))

    yield "the hook after a turn", "archiver", "Node copying 3 MB"
    for label, *call in (
        ("3 MB", small, "claude", "Stop"),
        ("500 MB", large, "claude", "Stop"),
        ("Codex", bench.corpus.session(machine, 3 * MB), "codex", "Stop"),
        ("Gemini", bench.corpus.session(machine, 3 * MB), "gemini", "AfterAgent"),
    ):
        contest(*call)
        own, node = medians(11, partial(contest, *call))
        yield label, duration(own), against(own, node)


def sidecars(bench):
    machine = bench.machine()
    session = bench.corpus.session(machine, 3 * MB)
    for number in range(1000):
        bench.corpus.grow(session.subagent(f"a{number}"), 20_000)
        session.tool_result(f"{number}.txt", bench.corpus.usual()[:20_000])
    machine("save"), machine("search", "the")

    def one_more_row():
        cpu = usage(machine, "hook", stdin=_stop(session.says("One more row."))).cpu_seconds
        return cpu, archiver(machine, "search", "one more row")

    yield "one more row, with 2,000 sidecars", "the hook's and worker's CPU", "the next `search`"
    yield "", *map(duration, medians(5, one_more_row))
