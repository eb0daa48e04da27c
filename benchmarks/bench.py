"""What every part needs: throwaway machines, MinIO, restic, and fair timing."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import venv
from contextlib import ExitStack
from functools import cache, cached_property
from itertools import count
from pathlib import Path
from statistics import median
from typing import NamedTuple

from tests.support import servers
from tests.support.machine import Machine


class Bench(ExitStack):
    def __init__(self, folder, corpus):
        super().__init__()
        self.folder, self.corpus = folder, corpus
        self._numbers = count()

    def new_path(self):
        return self.folder / str(next(self._numbers))

    def machine(self, user="ada", extras=""):
        machine = Machine(self.new_path(), user)
        machine.program = [str(installed(extras) / "archiver")]
        machine.env["PATH"] = os.environ["PATH"]
        self.callback(machine.kill_workers)
        return machine

    def forget(self, machine):
        """Empty a machine's ARCHIVER_HOME. Deleting it would slow the disk for whoever is next."""
        if machine.archiver_home.exists():
            machine.archiver_home.rename(self.new_path())

    @cached_property
    def s3(self):
        needed("minio")
        (folder := self.new_path()).mkdir()
        return self.enter_context(servers.s3_server(folder))

    def connect(self, machine, name="team", **env):
        """Give a machine a new bucket as a destination, and return the bucket's name."""
        machine.env |= self.s3.env | env
        bucket = self.s3.new_bucket()
        machine("destination", "add", name, f"s3://{bucket}/claude")
        return bucket

    def restic(self, machine, *, on_s3=False, endpoint=None):
        """Make a repository, and return the start of a command that uses it."""
        place = self.new_path()
        if on_s3:
            place = f"s3:{endpoint or self.s3.endpoint}/{self.s3.new_bucket()}"
        machine.env["RESTIC_PASSWORD"] = "benchmark"
        command = [needed("restic"), "--quiet", "--repo", place]
        timed(machine, *command, "init")
        return command


@cache
def installed(extras):
    """Install this checkout by itself, and return the folder of its programs.

    The tests' environment has many more packages, and they slow every start.
    """
    folder = Path(sys.prefix, "benchmarked", extras or "plain")
    venv.create(folder, clear=True, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", folder / "bin" / "python"]
    checkout = Path(__file__).parents[1]
    subprocess.run([*pip, "install", f"{checkout}[{extras}]" if extras else checkout], check=True)
    return folder / "bin"


def python_of(machine):
    return Path(machine.program[0]).with_name("python")


def use_hook_command(machine):
    """From now on, start archiver as the client does."""
    machine("install")
    hooks = json.loads((machine.claude / "settings.json").read_bytes())["hooks"]
    *machine.program, _ = shlex.split(hooks["Stop"][0]["hooks"][0]["command"])


def needed(program):
    return shutil.which(program) or sys.exit(f"this part needs {program} on the PATH")


def timed(machine, *command, stdin=b"", env=None, stdout=subprocess.DEVNULL):
    """Return the seconds that a command takes, with nothing left over from the one before."""
    machine.settle(600)
    os.sync()
    began = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        input=stdin,
        env=machine.env | (env or {}),
        cwd=machine.project,
        stdout=stdout,
        stderr=subprocess.PIPE,
    )
    seconds = time.perf_counter() - began
    assert done.returncode == 0, done.stderr.decode()
    return seconds


def archiver(machine, *arguments, **options):
    return timed(machine, *machine.program, *arguments, **options)


def payload(session, trigger="manual"):
    return json.dumps(session.payload(trigger=trigger)).encode()


def medians(rounds, contest):
    """Run a contest that times each side in turn, and return each side's median."""
    return [median(times) for times in zip(*(contest() for _ in range(rounds)), strict=True)]


class Usage(NamedTuple):
    peak_megabytes: float
    cpu_seconds: float
    seconds: float


def usage(machine, *arguments, stdin=b""):
    """Return what a command uses, with every process that it leaves behind."""
    report = machine.home / "usage"
    watcher = [sys.executable, Path(__file__).with_name("peak.py"), report]
    seconds = timed(machine, *watcher, *machine.program, *arguments, stdin=stdin)
    kibibytes, cpu_seconds = map(float, report.read_text().split())
    return Usage(kibibytes * 1024 / 10**6, cpu_seconds, seconds)


def duration(seconds):
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.{1 + (seconds < 10)}f} s"


def against(own, peer):
    """Give a peer's time, and archiver's speed as a multiple of the peer's."""
    return f"{duration(peer)} ({peer / own:.{1 + (peer < 2 * own)}f}×)"
