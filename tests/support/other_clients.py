"""The real Codex and Gemini CLIs, from the `node_modules/.bin` that ARCHIVER_TEST_AGENTS names."""

import json
import os
import pty
import select
import shlex
import subprocess
import sys
import termios
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import offline, servers


class _Client:
    def __init__(self, machine):
        if not (programs := os.environ.get("ARCHIVER_TEST_AGENTS")):
            servers.lacking("ARCHIVER_TEST_AGENTS names no folder with codex and gemini in it")
        self.machine, self._log = machine, machine.home / "requests"
        self.folder = machine.home / f".{self.name}"
        self.folder.mkdir()
        node = Path(servers.program("node")).parent
        self.env = machine.env | {"PATH": f"{programs}:{node}:/usr/bin:/bin", "TERM": "xterm"}

    def _offline(self, command):
        self._log.write_text("")
        isolated = [servers.program("unshare"), "--net", "--map-current-user", "--keep-caps"]
        return [*isolated, sys.executable, offline.__file__, self._log, "sh", "-c", command]

    def _start(self, command, **options):
        options |= {"env": self.env, "cwd": self.machine.project}
        return subprocess.Popen(self._offline(command), **options)

    def run(self, command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self._start(command, text=True, **pipes)
        out, err = process.communicate(timeout=180)
        assert process.returncode == 0, out + err
        return [json.loads(line) for line in out.split("\n")[:-1] if line.startswith("{")]

    @property
    def requests(self):
        """Those of the last run, as text."""
        return self._log.read_text().splitlines()


class Codex(_Client):
    name = "codex"

    def __init__(self, machine, sandbox="danger-full-access"):
        super().__init__(machine)
        self.env["TEST_KEY"] = "not-a-key"
        unwanted = "plugins apps daemon_auto_start daemon_updates enable_request_compression"
        settings = {
            "model": "gpt-5.5",
            "model_provider": machine.env["LOGNAME"],
            "sandbox_mode": sandbox,
            "approval_policy": "never",
            "check_for_update_on_startup": False,
            **{f"features.{name}": False for name in unwanted.split()},
        }
        provider = f"model_providers.{settings['model_provider']}"
        settings[f"{provider}.base_url"] = f"http://127.0.0.1:{offline.PORT}/v1"
        settings |= {f"{provider}.name": "test", f"{provider}.env_key": "TEST_KEY"}
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        (self.folder / "config.toml").write_text("".join(lines))

    def prompt(self, text, resume=None):
        return self.go_on(f"codex resume {resume}" if resume else "codex ", text)

    def go_on(self, command, text):
        """Run a command that would open the terminal UI, but for one prompt."""
        command = command.strip(" \n") + " "
        once = command.replace("codex ", "codex exec --json --skip-git-repo-check ", 1)
        return next(e["thread_id"] for e in self.run(once + shlex.quote(text)) if "thread_id" in e)

    @contextmanager
    def server(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with self._start("timeout 120 codex app-server", text=True, **pipes) as process:
            events = map(json.loads, process.stdout)

            def call(method, until=None, **params):
                request = {"id": method, "method": method, "params": params}
                print(json.dumps(request), file=process.stdin, flush=True)
                answer = next(event for event in events if event.get("id") == method)
                assert not until or any(event.get("method") == until for event in events)
                return answer["result"]

            about = {"name": "test", "version": "1"}
            call("initialize", clientInfo=about, capabilities={"experimentalApi": True})
            yield call
            process.communicate()

    def hooks(self):
        with self.server() as call:
            return call("hooks/list", cwds=[str(self.machine.project)])["data"][0]["hooks"]

    def approve_hooks(self):
        """Do what the user does under /hooks."""
        with (self.folder / "config.toml").open("a") as config:
            for hook in self.hooks():
                config.write(
                    f'hooks.state."{hook["key"]}".trusted_hash = "{hook["currentHash"]}"\n'
                )

    def compact(self, session):
        with self.server() as call:
            call("thread/resume", threadId=session)
            call("thread/compact/start", until="turn/completed", threadId=session)

    def fork(self, session):
        with self.server() as call:
            return call("thread/fork", threadId=session)["thread"]["id"]

    def transcript(self, session):
        [path] = self.folder.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl")
        return path


class Gemini(_Client):
    name = "gemini"
    _FLAGS = "--model gemini-3.1-pro-preview --yolo"

    def __init__(self, machine):
        super().__init__(machine)
        self.env["GOOGLE_GEMINI_BASE_URL"] = f"http://127.0.0.1:{offline.PORT}"
        self.env |= {"GEMINI_API_KEY": "not-a-key", "GEMINI_CLI_NO_RELAUNCH": "true"}
        trusted = json.dumps({str(machine.project): "TRUST_FOLDER"})
        (self.folder / "trustedFolders.json").write_text(trusted)
        (self.folder / "settings.json").write_text(
            "{\n  // There is no network.\n"
            '  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},\n'
            '  "privacy": {"usageStatisticsEnabled": false}, "tools": {"useRipgrep": false},\n'
            '  "security": {"auth": {"selectedType": "gemini-api-key"}}\n}\n'
        )

    def prompt(self, text, resume=None):
        return self.go_on(f"gemini --resume {resume}" if resume else "gemini", text)

    def go_on(self, command, text):
        flags = f"{self._FLAGS} --output-format stream-json --prompt {shlex.quote(text)}"
        return self.run(f"{command.strip()} {flags}")[0]["session_id"]

    def approve_hooks(self):
        """It asks for no approval."""

    def compact(self, session):
        """Only the terminal UI has /compress."""
        terminal, its_side = pty.openpty()
        termios.tcsetwinsize(terminal, (40, 120))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_side)
        command = f"timeout --foreground 150 gemini --resume {session} {self._FLAGS}"
        screen = b""

        def wait_for(condition):
            nonlocal screen
            deadline = time.monotonic() + 120
            while True:
                assert time.monotonic() < deadline, screen[-2000:]
                if select.select([terminal], [], [], 1)[0]:
                    screen += os.read(terminal, 1 << 16)
                elif condition():
                    return

        def enter(line):
            os.write(terminal, line)
            wait_for(lambda: line in screen)
            os.write(terminal, b"\r")

        with self._start(command, **streams) as process:
            wait_for(lambda: b"Type your message" in screen)
            enter(b"/compress")
            wait_for(lambda: b"removeIds" in self.transcript(session).read_bytes())
            enter(b"/quit")
            wait_for(lambda: process.poll() is not None)
        os.close(terminal), os.close(its_side)

    def transcript(self, session):
        found = self.folder.glob(f"tmp/*/chats/session-*-{session[:8]}.jsonl")
        return max(found, key=lambda path: path.stat().st_size)
