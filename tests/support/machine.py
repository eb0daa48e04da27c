"""A throwaway machine: its own home, client folder and store, and the real `archiver` program."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import zstandard

from tests.support.transcripts import Transcript

IS_WINDOWS = os.name == "nt"
ARCHIVER = str(Path(sys.executable).with_name("archiver.exe" if IS_WINDOWS else "archiver"))
NOBODY_LISTENS = "http://127.0.0.1:9"


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.2 if IS_WINDOWS else 0.02)
    return result


class Machine:
    def __init__(self, root, user="ada"):
        self.home = Path(root).resolve()
        self.claude = self.home / ".claude"
        self.archiver_home = self.home / ".archiver"
        self.store = self.archiver_home / "store"
        self.project = self.home / "work" / "shop"
        self.program = [ARCHIVER]
        for folder in (self.project, self.home / "tmp"):
            folder.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "LOGNAME": user,
            "TMPDIR": str(self.home / "tmp"),
            "TZ": "UTC",
            "LANG": "C.UTF-8",
            "CLAUDE_CONFIG_DIR": str(self.claude),
            "ARCHIVER_HOME": str(self.archiver_home),
            "ARCHIVER_SYSTEM_CONFIG": str(self.home / "etc" / "config.toml"),
            "AWS_ENDPOINT_URL": NOBODY_LISTENS,
            "STORAGE_EMULATOR_HOST": NOBODY_LISTENS,
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
        }
        if IS_WINDOWS:
            self.env |= {name: os.environ[name] for name in ("PATH", "SYSTEMROOT")}
            self.env |= {"USERPROFILE": str(self.home), "USERNAME": user}
            self.env["TEMP"] = self.env["TMPDIR"]

    def __call__(self, *arguments, stdin=b"", env=None, code=0, cwd=None, **options):
        """Run archiver and check its exit code, unless `code` is None."""
        done = subprocess.run(
            [*self.program, *map(str, arguments)],
            input=stdin,
            env=self.env | (env or {}),
            cwd=cwd or self.project,
            capture_output=True,
            timeout=600,
            **options,
        )
        done.out, done.err = (raw.decode(errors="replace") for raw in (done.stdout, done.stderr))
        assert "Traceback" not in done.err and "archiver: unexpected" not in done.err, self._log(
            done
        )
        assert code in (None, done.returncode), self._log(done)
        return done

    def _log(self, done):
        log = self.archiver_home / "archiver.log"
        return done.out[-2000:] + done.err + (log.read_text("utf-8") if log.is_file() else "")

    def shell(self, script):
        """Run lines as a user would type them, with archiver on the PATH, and return stdout."""
        path = f"{Path(self.program[0]).parent}:{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-euc", script],
            env=self.env | {"PATH": path},
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments[:1], "--json", *arguments[1:], **options).stdout)

    def get(self, *arguments, **options):
        return self("get", *arguments, **options).stdout

    def session(self, session_id=None, project=None):
        return Transcript.in_client(self.claude, project or self.project, session_id)

    def hook(self, session, event="PreCompact", *, env=None, code=0, **fields):
        payload = json.dumps(session.payload(event, **fields)).encode()
        return self("hook", stdin=payload, env=env, code=code)

    def configure(self, text):
        self.archiver_home.mkdir(exist_ok=True)
        (self.archiver_home / "config.toml").write_text(text, "utf-8")

    def lose_state(self):
        self.settle()
        for name in ("state", "cache"):
            shutil.rmtree(self.archiver_home / name, ignore_errors=True)

    def greeting(self, session):
        """Return what the user is told when a session next starts."""
        reply = self.hook(session, "SessionStart", source="resume").out
        return json.loads(reply)["systemMessage"] if reply else ""

    def manifests(self):
        self("list")
        return manifests_in(self.store)

    def workers(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):  # it may be starting or ending
                is_worker = any(word.endswith(".worker") for word in process.cmdline())
                if is_worker and process.environ().get("HOME") == str(self.home):
                    found.append(process)
        return found

    def settle(self, seconds=90):
        eventually(lambda: not (python_is_starting() or self.workers()), seconds)

    def kill_workers(self):
        for worker in self.workers():
            with suppress(psutil.Error):
                worker.kill()


def python_is_starting():
    """In the middle of exec a process has no arguments, and may be about to become a worker."""
    if IS_WINDOWS:
        return False
    return any(
        process.info["name"].startswith(("python", "archiver"))
        and process.info["cmdline"] == []
        and process.info["status"] != psutil.STATUS_ZOMBIE
        for process in psutil.process_iter(["name", "cmdline", "status"])
    )


def manifests_in(root):
    paths = sorted(Path(root).glob("v1/*/sessions/*/snapshots/*.json"), key=lambda path: path.name)
    return [json.loads(path.read_bytes()) for path in paths]


def is_about_sessions(key):
    """Tell an archive's objects from the marks of who has joined, and of a backdated change."""
    return "/machines/" not in key and not key.endswith("~backdated")


def files_in(root):
    paths = (path for path in Path(root).rglob("*") if is_about_sessions(path.as_posix()))
    return sorted(path for path in paths if path.is_file())


def is_private(path):
    """Windows has no modes. Its access lists are checked from outside, in test_wine."""
    return IS_WINDOWS or path.stat().st_mode & 0o077 == 0


def backdate(path, days):
    then = time.time() - days * 86_400
    os.utime(path, (then, then))


def sessions_in(root):
    return [manifest["session_id"] for manifest in manifests_in(root)]


def everything_in(root):
    """Return the text of every object in an unencrypted archive."""
    contents = (
        zstandard.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
        for path in files_in(root)
    )
    return b"".join(contents).decode(errors="replace")
