"""The simulation's machines, clock and faults, and its record of what archiver has promised."""

import concurrent.futures
import errno
import json
import os
import random
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pyrage
import zstandard

import archiver
from archiver.capture import files, hook, late_rows, spool
from archiver.errors import ArchiverError
from archiver.format import cutting
from archiver.plugin_host import guard
from archiver.settings import digest
from archiver.settings.policy import Policy
from tests.support.transcripts import Transcript

DAY = 86_400
WRITES = ("write", "fsync", "replace", "unlink", "mkdir", "rmdir")
WORK, HOBBY, PRIVATE = "/work/shop", "/hobby", "/private/diary"
SECRET = "KEEP-ME-HERE"
"""Marks each row that must never be at the destination."""
KEYS = [pyrage.x25519.Identity.generate() for _ in range(3)]


class Crash(BaseException):
    """The process was killed. Nothing that it tries from here on has any effect."""


def _open_descriptors():
    return set(filter(os.path.exists, range(64)))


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

    def is_kept_by(self, transcript):
        return transcript == self.data


class Turn(Promise):
    """A later snapshot may stand in for it."""

    def is_kept_by(self, transcript):
        return transcript.startswith(self.data)


class Live:
    """A session in a machine's client, and what the simulation knows of where it has been."""

    def __init__(self, world, path, folder):
        self.world, self.path, self.id = world, path, path.stem
        self.folder = self.cwd = folder
        self.has_been_in = {folder}
        self.file = Transcript(path, folder, self.id)

    def write(self, kind, content, *, to=None, torn=False, secret=False):
        self.has_been_in.add(self.cwd)
        if secret or self.cwd == PRIVATE or self.folder != WORK:
            content = json.loads(json.dumps(content).replace("~", SECRET))
        row = {"type": kind, "uuid": self.world.new_id(), "cwd": self.cwd, "sessionId": self.id}
        row["timestamp"] = datetime.fromtimestamp(time.time(), UTC).isoformat()
        line = json.dumps(row | {"message": {"content": content}}).encode() + b"\n"
        target = to or self.file
        if not target.data.endswith(b"\n") and target.data:
            target.append(b"\n")
        target.append(line[:-9] if torn else line)
        os.utime(target.path, (time.time(), time.time()))

    @property
    def may_be_saved(self):
        return PRIVATE not in self.has_been_in

    @property
    def may_be_sent(self):
        return self.may_be_saved and HOBBY not in self.has_been_in


class World:
    def __init__(self, root, seed):
        self.root, self.random = Path(root), random.Random(seed)
        self.bucket = self.root / "bucket"
        self.bucket.mkdir()
        self.now, self.skew = 1_700_000_000.0, {"a": 0.0, "b": 0.0}
        self.machine, self.story, self.promises = "a", [], []
        self.put_only = {"a": False, "b": self.random.random() < 0.4}
        self.recipient = {"a": None, "b": None}
        self.identity = self.root / "keys.txt"
        self.identity.write_text("\n".join(map(str, KEYS)))
        self.written_at = {}
        self.deleted_here, self.deleted_there, self.maybe_removed_there = set(), set(), set()
        self.edited_at, self.leaks = {}, []
        self.fault, self.countdown, self.struck = None, 0, False
        self.sessions = {}

    def new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def _begin(self):
        shared = self.new_id()
        for name in "ab":
            (self.root / name / "archiver").mkdir(parents=True)
            projects = self.root / name / "claude" / "projects"
            starts = [(self.new_id(), WORK), (shared, WORK)]
            starts.append((self.new_id(), self.random.choice([WORK, HOBBY, PRIVATE])))
            self.sessions[name] = [
                Live(self, projects / folder.replace("/", "-") / f"{session}.jsonl", folder)
                for session, folder in starts
            ]
            for session in self.sessions[name]:
                session.write("user", "~")
        self.old = {}
        for name in "ab":  # from before the destination, and never asked for
            path = self.sessions[name][0].path.with_stem(self.new_id())
            self.old[name] = Live(self, path, WORK)
            self.old[name].write("user", "~", secret=True)
        self.now += DAY
        for name in "ab":
            self.act(name, World.configure)
        self.now += DAY

    def configure(self):
        name = self.machine
        recipients = [str(self.recipient[name].to_public())] if self.recipient[name] else []
        self.edited_at[name] = max(time.time_ns(), self.edited_at.get(name, 0))
        (self.root / name / "archiver" / "config.toml").write_text(
            f'user = "ada"\nexclude = ["/private"]\n[destinations.team]\n'
            f'url = "{self.bucket.as_posix()}"\n'
            f'projects = ["/work", "{self.root.as_posix()}/work"]\n'
            f'identity = "{self.identity.as_posix()}"\n'
            f"recipients = {json.dumps(recipients)}\nwrite_only = {json.dumps(self.put_only[name])}"
        )
        Policy()

    @contextmanager
    def running(self):
        replacements = [
            (time, "time", lambda: self.now + self.skew[self.machine]),
            (time, "time_ns", lambda: int(time.time() * 10**9)),
            (digest, "_last_edited", lambda path: self.edited_at[self.machine]),
            (os, "urandom", self.random.randbytes),
            (concurrent.futures, "ThreadPoolExecutor", InlinePool),
            (spool, "start_worker", lambda *arguments, **options: None),
            (hook, "_say", lambda stream, text: None),
            (guard, "RETRY_PAUSES", (0, 0)),
            (late_rows, "DELAY_SECONDS", 0),
            (files, "THOROUGH_BUDGET", 0),
            (cutting, "USUAL_SEGMENT_SIZE", 2500),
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
            self._begin()
            yield self

    def _strikes(self, *faults):
        if self.fault in faults and not self.struck:
            self.countdown -= 1
            self.struck = self.countdown < 0
        return self.fault in faults and self.struck

    @contextmanager
    def without_faults(self):
        fault, self.fault = self.fault, None
        yield
        self.fault = fault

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
                self._inspect(key, arguments[0])
                self.written_at.setdefault(self.bucket / key, self.now)
            result = real(storage, key, *arguments)
            if name == "put":
                self.written_at[self.bucket / key] = self.now
            if self.fault == "lost replies" and self.random.random() < 0.5:
                raise archiver.StorageError("the reply was lost")
            return result

        return call

    def _inspect(self, key, data):
        """See each object as it leaves, since it may be gone again by the end."""
        if key.endswith(".age"):
            data = pyrage.decrypt(data, KEYS)
        if ".zst" in key:
            data = zstandard.decompress(data)
        if SECRET.encode() in data:
            self.leaks.append(f"a private row is in {key}")
        if "/sessions/" in key and (self.machine, key.split("/")[3]) in self.deleted_there:
            self.leaks.append(f"a deleted session is back, in {key}")

    def act(self, machine, action, fault=None, countdown=0):
        """Do one thing as one process. Tell whether the fault struck."""
        self.machine, self.now = machine, self.now + 1
        self.story.append((machine, action.__name__, fault, countdown))
        os.environ["ARCHIVER_HOME"] = str(self.root / machine / "archiver")
        os.environ["CLAUDE_CONFIG_DIR"] = str(self.root / machine / "claude")
        self.fault, self.countdown, self.struck = fault, countdown, False
        descriptors = _open_descriptors()
        try:
            action(self)
        except Crash, ArchiverError, OSError:
            if not fault:
                raise
        finally:
            self.fault = None
            # A process's locks die with it.
            for descriptor in _open_descriptors() - descriptors:
                with suppress(OSError):
                    os.close(descriptor)
        assert not self.leaks, self.leaks[0]
        return self.struck

    def pick(self):
        return self.random.choice(self.sessions[self.machine])

    def waive(self, session, place, machine=None):
        for promise in self.promises:
            if promise.session == session and machine in (None, promise.machine):
                setattr(promise, place, False)
