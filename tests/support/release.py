"""Release 0.1.0 itself, from this repository's history."""

import subprocess
import sys
from contextlib import contextmanager

from tests.support.docs import ROOT
from tests.support.servers import lacking, program

COMMIT = "a48a308"


def unpack(folder):
    command = [program("git"), "-C", ROOT, "archive", COMMIT, "archiver", "plugins"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        lacking(f"this copy of the project lacks commit {COMMIT}")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return ":".join(map(str, [folder, *(folder / "plugins").iterdir()]))


@contextmanager
def running_on(machine, python_path):
    current, machine.program = machine.program, [sys.executable, "-m", "archiver"]
    machine.env["PYTHONPATH"] = python_path
    machine("copy", code=2)  # which shows that it is the old release
    yield
    machine.kill_workers()
    machine.program = current
    del machine.env["PYTHONPATH"]
