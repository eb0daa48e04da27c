"""The real Claude Code client, talking to a stand-in for the API that follows a script."""

import json
import subprocess
import threading
import uuid
from collections import deque
from http.server import ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

from tests.support.machine import eventually
from tests.support.offline import QuietHandler
from tests.support.transcripts import MODEL

FULL = 175_000
"""Tokens at which the client compacts a window of 200,000."""


def say(text, tokens=1000):
    return {"type": "text", "text": text}, tokens


def call(tool, tokens=1000, **arguments):
    block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:24]}", "name": tool}
    return block | {"input": arguments | {"description": "A step"}}, tokens


def bash(command, tokens=1000):
    return call("Bash", tokens, command=command)


def delegate(prompt):
    return call("Agent", prompt=prompt, subagent_type="general-purpose", run_in_background=False)


class _Api(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count_tokens" in self.path:
            return self._respond("application/json", '{"input_tokens": 1000}')
        block, tokens = self.server.client.next_reply(request)
        is_call = block["type"] == "tool_use"
        usage = {"input_tokens": tokens, "output_tokens": 20}
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        message |= {"model": request["model"], "content": [], "usage": usage}
        ending = {"stop_reason": "tool_use" if is_call else "end_turn"}
        if not request.get("stream"):
            return self._respond(
                "application/json", json.dumps(message | ending | {"content": [block]})
            )
        if is_call:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        events = {
            "message_start": {"message": message},
            "content_block_start": {"index": 0, "content_block": start},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": ending, "usage": usage},
            "message_stop": {},
        }
        lines = (
            f"event: {name}\ndata: {json.dumps({'type': name} | body)}\n\n"
            for name, body in events.items()
        )
        return self._respond("text/event-stream", "".join(lines))


class Client:
    def __init__(self, machine):
        self.machine = machine
        self.requests = []
        """The conversation's requests, as text. The summariser's are in `summary_requests`."""
        self.summary_requests = []
        self.events = []
        self.launcher = []
        self.allowed_tools = "Bash,Agent,Write"
        self._script = deque()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Api)
        self._server.client = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def next_reply(self, request):
        text = json.dumps(request["messages"], ensure_ascii=False)
        if "detailed summary of" in json.dumps(request["messages"][-2:]):
            self.summary_requests.append(text)
            return say("<summary>Some work was done.</summary>")
        if not request.get("tools"):
            return say("A side question.")
        self.requests.append(text)
        step = self._script.popleft() if self._script else say("Done.")
        return step(request["messages"]) if callable(step) else step

    def prompt(self, text, *script, resume=None, cwd=None, env=None, fork=False, flags=()):
        """Run the client for one prompt, which the script answers. Return the session's id."""
        self._script = deque(script)
        flags = [
            *flags,
            *(["--resume", resume] if resume else []),
            *(["--fork-session"] if fork else []),
        ]
        done = subprocess.run(
            self._command(*flags),
            input=text.encode(),
            env=self._environment() | (env or {}),
            cwd=cwd or self.machine.project,
            capture_output=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr + done.stdout[-2000:]
        self.events = [
            json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")
        ]
        return self.events[-1]["session_id"]

    def is_killed_after(self, *prompts):
        """Have one client answer each prompt, then `kill -9` it. Return the session's id."""
        with subprocess.Popen(
            self._command("--input-format", "stream-json"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment(),
            cwd=self.machine.project,
        ) as process:
            try:
                for text, reply in prompts:
                    self._script = deque([say(reply)])
                    message = {"type": "user", "message": {"role": "user", "content": text}}
                    process.stdin.write(json.dumps(message).encode() + b"\n")
                    process.stdin.flush()
                    result = next(
                        e for e in map(json.loads, process.stdout) if e["type"] == "result"
                    )
                # The client writes its rows a moment later. Until then, nobody has them.
                session_id = result["session_id"]
                eventually(lambda: reply in self.transcript(session_id).read_text())
            finally:
                process.kill()
        return session_id

    def _command(self, *flags):
        program = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled" / "claude"
        usual = (
            f"-p --verbose --output-format stream-json --model {MODEL} --permission-mode default"
        )
        return [
            *self.launcher,
            program,
            *usual.split(),
            "--allowedTools",
            self.allowed_tools,
            *flags,
        ]

    def _environment(self):
        return self.machine.env | {
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{self._server.server_port}",
            "ANTHROPIC_API_KEY": "not-a-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CODE_TMPDIR": self.machine.env["TMPDIR"],
        }

    @property
    def compacted(self):
        return any(event.get("subtype") == "compact_boundary" for event in self.events)

    def transcript(self, session_id):
        [path] = self.machine.claude.glob(f"projects/*/{session_id}.jsonl")
        return path
