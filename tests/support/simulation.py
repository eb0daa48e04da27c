"""Two machines and one destination, run through random histories with random faults.

The real code runs on real folders. Only the clock, the threads and the faults are simulated.
Run many with `python -m tests.support.simulation COUNT`.
"""

import concurrent.futures
import errno
import os
import random
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import archiver
from archiver.capture import files, hook, save, seal, spool
from archiver.errors import ArchiverError
from archiver.format import cutting
from archiver.format.archive import Archive
from archiver.plugin_host import guard
from archiver.settings.policy import Policy
from archiver.transfer import push, queues
from archiver.upkeep import removal
from tests.support.inside import run_hook
from tests.support.machine import files_in, manifests_in
from tests.support.transcripts import Transcript

DAY = 86_400
EXPIRY_DAYS = 20
WRITES = ("write", "fsync", "replace", "unlink", "mkdir", "rmdir")


class Crash(BaseException):
    """The process was killed. Nothing that it tries from here on has any effect."""


class InlinePool:
    def __init__(self, workers):
        pass

    def submit(self, work, item):
        future = concurrent.futures.Future()
        future.set_result(work(item))
        return future

    def shutdown(self, **options):
        pass


@dataclass
class Promise:
    """The bytes that a hook saw, and where they must still be."""

    machine: str
    session: str
    data: bytes
    mark: str | None
    here: bool = True
    there: bool = True


class World:
    def __init__(self, root, seed):
        self.root, self.random = Path(root), random.Random(seed)
        self.bucket = self.root / "bucket"
        self.bucket.mkdir()
        self.now, self.skew = 1_700_000_000.0, {"a": 0.0, "b": 0.0}
        self.machine, self.story, self.promises = "a", [], []
        self.put_only = self.random.random() < 0.4
        self.written_at, self.deleted = {}, set()
        self.fault, self.countdown, self.struck = None, 0, False
        self.sessions = {}
        for name in "ab":
            (home := self.root / name / "archiver").mkdir(parents=True)
            write_only = str(self.put_only and name == "b").lower()
            (home / "config.toml").write_text(
                f'user = "ada"\n[destinations.team]\nurl = "{self.bucket}"\n'
                f"write_only = {write_only}"
            )
            ids = [f"{name}1", f"{name}2", "both"]
            self.sessions[name] = [
                Transcript.in_client(self.root / name / "claude", "/p", i) for i in ids
            ]

    @contextmanager
    def running(self):
        replacements = [
            (time, "time", lambda: self.now + self.skew[self.machine]),
            (time, "time_ns", lambda: int(time.time() * 10**9)),
            (os, "urandom", self.random.randbytes),
            (concurrent.futures, "ThreadPoolExecutor", InlinePool),
            (spool, "start_worker", lambda *arguments, **options: None),
            (hook, "_say", lambda stream, text: None),
            (guard, "FIRST_PAUSE_SECONDS", 0),
            (files, "THOROUGH_BUDGET", 0),
            (cutting, "USUAL_SEGMENT_SIZE", 1000),
            *((os, name, self._faulty_write(name, getattr(os, name))) for name in WRITES),
            *(
                (archiver.FolderStorage, name, self._faulty_call(name))
                for name in ("put", "get", "list", "folders", "delete")
            ),
        ]
        with ExitStack() as stack:
            stack.enter_context(patch.dict(os.environ))
            for owner, name, replacement in replacements:
                stack.enter_context(patch.object(owner, name, replacement))
            yield self

    def _strikes(self, *faults):
        if self.fault in faults and not self.struck:
            self.countdown -= 1
            self.struck = self.countdown < 0
        return self.fault in faults and self.struck

    def _faulty_write(self, name, real):
        def write(*arguments, **options):
            if self._strikes("crash"):
                raise Crash
            if name in ("write", "mkdir", "fsync") and self._strikes("full disk"):
                raise OSError(errno.ENOSPC, "No space left on device")
            return None if name == "fsync" else real(*arguments, **options)

        return write

    def _faulty_call(self, name):
        real = getattr(archiver.FolderStorage, name)

        def call(storage, key, *arguments):
            if storage.root != str(self.bucket):
                return real(storage, key, *arguments)
            if self._strikes("crash"):
                raise Crash
            if self._strikes("outage"):
                raise archiver.StorageError("down")
            if name == "put":
                self.written_at[self.bucket / key] = self.now
            result = real(storage, key, *arguments)
            if self.fault == "lost replies" and self.random.random() < 0.5:
                raise archiver.StorageError("the reply was lost")
            return result

        return call

    def act(self, machine, action, fault=None, countdown=0):
        """Do one thing as one process. Tell whether the fault struck."""
        self.machine, self.now = machine, self.now + 1
        self.story.append((machine, action.__name__, fault, countdown))
        os.environ["ARCHIVER_HOME"] = str(self.root / machine / "archiver")
        os.environ["CLAUDE_CONFIG_DIR"] = str(self.root / machine / "claude")
        self.fault, self.countdown, self.struck = fault, countdown, False
        descriptors = set(os.listdir("/dev/fd"))
        try:
            action(self)
        except (Crash, ArchiverError, OSError):
            if not fault:
                raise
        finally:
            self.fault = None
            for descriptor in (
                set(os.listdir("/dev/fd")) - descriptors
            ):  # a process's locks die with it
                with suppress(OSError):
                    os.close(int(descriptor))
        return self.struck

    def pick(self):
        return self.random.choice(self.sessions[self.machine])

    def change(self, session):
        roll, data = self.random.random(), session.data
        if roll < 0.1:
            session.path.write_bytes(data[: self.random.randrange(len(data) + 1)])
        elif roll < 0.2:
            session.path.write_bytes(data[len(data) // 2 :])
        if roll < 0.9:
            uuid, text = self.random.random(), "x" * self.random.randrange(900)
            row = f'{{"uuid":"{uuid}","cwd":"/p","text":"{text}"}}\n'
            session.append(row.encode()[: self.random.choice([None, None, None, -9])])
            os.utime(session.path, (time.time(), time.time()))

    def waive(self, session, place, machine=None):
        for promise in self.promises:
            if promise.session == session and machine in (None, promise.machine):
                setattr(promise, place, False)

    def check(self):
        """Let both machines catch up, then hold them to every promise."""
        places = {name: self.root / name / "archiver" / "store" for name in "ab"}
        for store in (*places.values(), self.bucket):
            _whole_snapshots(store)
        for machine in "ab":
            self.act(machine, pushes)
            assert not spool.waiting(), "a ticket was never sealed"
            assert not any(box.owed() for box in queues.every()), "something is still owed"
        snapshots = {
            name: _whole_snapshots(place)
            for name, place in (places | {"team": self.bucket}).items()
        }
        for promise in self.promises:
            for place in [promise.machine] * promise.here + ["team"] * promise.there:
                assert any(
                    (manifest["session_id"], data) == (promise.session, promise.data)
                    and promise.mark in (None, manifest["custom_instructions"])
                    for manifest, data in snapshots[place]
                ), f"{promise.session} {promise.mark} is not in {place}"


def _whole_snapshots(root):
    found = []
    for manifest in manifests_in(root):
        try:
            session = archiver.Reader(
                [Archive("sim", archiver.FolderStorage(root))], print
            ).session(f"ada/{manifest['session_id']}@{manifest['id']}")
            found.append(
                (manifest, b"".join(session.newest.read(session.newest.manifest.transcript)))
            )
        except ArchiverError as error:
            raise AssertionError(f"a manifest is hollow: {error}") from None
    marks = [
        manifest["custom_instructions"] for manifest, _ in found if manifest["custom_instructions"]
    ]
    assert len(marks) == len(set(marks)), "a snapshot is doubled"
    return found


def compacts(world):
    world.change(session := world.pick())
    mark = f"mark {len(world.story)}"
    if run_hook(session.payload(custom_instructions=mark)) == 0:
        world.promises.append(Promise(world.machine, session.id, session.data, mark))
        world.deleted.discard((world.machine, session.id))


def ends(world):
    before = (session := world.pick()).data
    world.change(session)
    is_news = session.data not in (before, b"") and (world.machine, session.id) not in world.deleted
    if run_hook(session.payload("SessionEnd")) == 0 and is_news:
        # If it repeats an earlier snapshot, that one's fate at the destination is also its own.
        world.promises.append(Promise(world.machine, session.id, session.data, None, there=False))


def seals(world):
    seal.seal_waiting()


def saves(world):
    seal.seal_waiting()
    world.change(world.pick())
    save.Saver(Policy()).sweep()


def pushes(world, everything=False):
    seal.seal_waiting()
    [target] = push.targets(policy := Policy())
    if everything:
        push.owe_everything(target, policy)
    push.push_all([push.Push(target, policy, trust_environment=True)])


def pushes_all(world):
    pushes(world, everything=True)


def _archive(name):
    return archiver.open_archive(name, warn=lambda message: None).archives[0]


def prunes_here(world):
    old, _ = removal.older_than(
        here := _archive("local"), time.time_ns() - world.random.choice([0, DAY]) * 10**9, None
    )
    for doomed in old:
        world.waive(doomed.folder.name, "here", world.machine)
    removal.remove(here, old, deleting=False)


def prunes_there(world):
    old, _ = removal.older_than(there := _archive("team"), time.time_ns() - 8 * DAY * 10**9, None)
    _waive_what_is_there(world, old)
    removal.remove(there, old, deleting=False)


def _waive_what_is_there(world, sessions):
    names = {doomed.folder.name for doomed in sessions}
    marks = {
        m["custom_instructions"] for m in manifests_in(world.bucket) if m["session_id"] in names
    }
    for promise in world.promises:
        promise.there &= promise.mark not in marks


def deletes_here(world):
    with suppress(archiver.NotFound):
        doomed = removal.named(here := _archive("local"), name := world.pick().id)
        world.waive(name, "here", world.machine)
        world.waive(name, "there", world.machine)
        world.deleted.add((world.machine, name))
        removal.remove(here, doomed, deleting=True)


def deletes_there(world):
    name = world.pick().id
    if not (world.put_only and name == "both"):  # a put-only writer cannot see another's delete
        with suppress(archiver.NotFound):
            doomed = removal.named(there := _archive("team"), name)
            _waive_what_is_there(world, doomed)
            world.waive(name, "there", world.machine)
            removal.remove(there, doomed, deleting=True)


def waits(world):
    world.now += world.random.choice([600, DAY, 4 * DAY, 9 * DAY])


def steps_clock_back(world):
    world.skew[world.machine] = -world.random.uniform(0, DAY / 2)


def expires(world):
    """Apply a bucket's rule, and drop the manifests that are past what is promised of them."""
    world.fault = None
    for manifest in manifests_in(world.bucket):
        [path] = world.bucket.glob(
            f"v1/ada/sessions/{manifest['session_id']}/snapshots/{manifest['id']}.json"
        )
        if world.now - world.written_at[path] > (EXPIRY_DAYS - 7.5) * DAY:
            path.unlink()
            for promise in world.promises:
                promise.there &= promise.mark != manifest["custom_instructions"]
    for path in files_in(world.bucket):
        if world.now - world.written_at.get(path, world.now) > EXPIRY_DAYS * DAY:
            path.unlink()


ACTIONS = {
    compacts: 7, ends: 3, seals: 2, saves: 2, pushes: 5, pushes_all: 1,
    prunes_here: 1.5, prunes_there: 1.5,
    deletes_here: 0.7, deletes_there: 0.7, waits: 3, steps_clock_back: 1, expires: 1.5,
}  # fmt: skip
FAULTS = {None: 5, "crash": 3, "full disk": 1, "outage": 1, "lost replies": 1}


@contextmanager
def world_of(seed):
    fast_disk = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=fast_disk) as root, World(root, seed).running() as world:
        try:
            yield world
            world.check()
        except Exception as error:
            error.add_note(f"seed {seed}: {world.story}")
            raise


def simulate(seed, steps=24):
    with world_of(seed) as world:
        choose = world.random.choices
        for action in choose(list(ACTIONS), ACTIONS.values(), k=steps):
            [fault] = choose(list(FAULTS), FAULTS.values())
            world.act(
                world.random.choice("ab"), action, fault, int(world.random.expovariate(1 / 14))
            )


if __name__ == "__main__":
    for seed in range(count := int(sys.argv[1])):
        simulate(seed)
    print(f"{count} runs kept every promise")
