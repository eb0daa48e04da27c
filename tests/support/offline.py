"""Runs Codex or Gemini CLI where there is no network but loopback, against a stand-in for its API.

`python offline.py LOG COMMAND...` must be started in a new network namespace. It appends each
request to LOG. A prompt with FULL in it fills the context, and one with DELEGATE starts a subagent.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8471
FULL, DELEGATE = "until it is full", "Ask a helper."
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_answered = set()


def _first_time(prompt, words):
    is_first = words in prompt and prompt not in _answered
    if is_first:
        _answered.add(prompt)
    return is_first


def _codex(request):
    prompts = [item for item in request["input"] if item.get("role") == "user"]
    prompt, tokens = json.dumps(prompts[-1]["content"]), 1000
    item = {"type": "message", "role": "assistant"}
    item["content"] = [{"type": "output_text", "text": "Done."}]
    call = {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}"}
    if _first_time(prompt, FULL):
        item, tokens = call | {"name": "exec_command", "arguments": '{"cmd": "true"}'}, 250_000
    elif _first_time(prompt, DELEGATE):
        item = call | {"name": "spawn_agent", "namespace": "multi_agent_v1"}
        item["arguments"] = '{"message": "Count the pears."}'
    usage = {"input_tokens": tokens, "output_tokens": 20, "total_tokens": tokens + 20}
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item | {"id": f"msg_{uuid.uuid4().hex}"}},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def _gemini(request):
    turns = [turn for turn in request["contents"] if turn["role"] == "user"]
    prompt, tokens, part = json.dumps(turns[-1]), 9000, {"text": "Done."}
    if not any(tool.get("functionDeclarations") for tool in request.get("tools", [])):
        is_summary = len(request["contents"]) > 1
        part = {"text": "<state_snapshot>Work was done.</state_snapshot>" if is_summary else "Cart"}
    elif _first_time(prompt, FULL):
        call = {"name": "run_shell_command", "args": {"command": "true"}}
        part, tokens = {"functionCall": call, "thoughtSignature": "c2lnbmVk"}, 600_000
    elif _first_time(prompt, DELEGATE):
        task = {"agent_name": "generalist", "prompt": "Count the pears."}
        part = {"functionCall": {"name": "invoke_agent", "args": task}}
    elif '"complete_task"' in json.dumps(request["tools"]):
        part = {"functionCall": {"name": "complete_task", "args": {"result": {"response": "9"}}}}
    usage = {"promptTokenCount": tokens, "candidatesTokenCount": 20, "totalTokenCount": tokens + 20}
    answer = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [answer], "usageMetadata": usage}]


class QuietHandler(BaseHTTPRequestHandler):
    def _respond(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class _Api(QuietHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if ":countTokens" in self.path:
            return self._respond("application/json", '{"totalTokens": 100}')
        events = _codex(request) if "input" in request else _gemini(request)
        if ":generateContent" in self.path:
            return self._respond("application/json", json.dumps(events[0]))
        with open(sys.argv[1], "a") as log:
            print(json.dumps(request.get("input") or request["contents"]), file=log)
        return self._respond(
            "text/event-stream", "".join(f"data: {json.dumps(e)}\n\n" for e in events)
        )


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    server = ThreadingHTTPServer(("127.0.0.1", PORT), _Api)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.run(sys.argv[2:]).returncode)
