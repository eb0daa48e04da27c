"""Every command, the Python API and MCP, on archives of three sizes, here and on MinIO."""

import asyncio
import time
from functools import partial

from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.bench import archiver, duration, medians, payload, python_of, timed

USUAL = 200
SIZES = (1, USUAL, 10 * USUAL)
EXTRAS = "mcp,parquet"
API = """
import sys, archiver
with archiver.open_archive(sys.argv[1]) as archive:
    assert archive.read(archive.snapshots()[0].ref)
"""
API_SEARCH = """
import sys, archiver
with archiver.open_archive(sys.argv[1]) as archive:
    archive.search("error")
    assert "".join(archive.show(archive.sessions()[0].ref))
"""


def start(bench):
    machine = bench.machine()
    session = bench.corpus.sessions(machine, USUAL)[0]
    machine("save")

    def contest(*arguments):
        return archiver(machine, *arguments), timed(machine, python_of(machine), "-c", "pass")

    def row(label, *arguments):
        own, bare = medians(21, partial(contest, *arguments))
        return label, duration(own - bare)

    yield f"{USUAL} sessions", "above bare Python"
    yield row("`--help`", "--help")
    yield row("`list`", "list")
    yield row("`get`", "get", session.id)
    bench.connect(machine)
    yield row("`list`, also asking MinIO", "list")
    yield row("`get`, also asking MinIO", "get", session.id)


def commands(bench):
    here, away = zip(*(_one_size(bench, size) for size in SIZES), strict=True)
    yield "sessions:", *(f"{size:,}" for size in SIZES), *(f"{size:,} on MinIO" for size in SIZES)
    for label in here[0] | away[0]:
        yield label, *(duration(each[label]) if label in each else "" for each in here + away)


def _one_size(bench, size):
    owner, teammate = bench.machine("ada", EXTRAS), bench.machine("bob", EXTRAS)
    session = bench.corpus.sessions(owner, size)[0]
    here = {"`install`, saving them all": archiver(owner, "install")}
    url = f"s3://{bench.connect(owner)}/claude"
    away = {"`push --all`": archiver(owner, "push", "--all")}
    away["`push --all` again"] = archiver(owner, "push", "--all")
    away["`destination add`"] = archiver(owner, "destination", "add", "team", url)
    away["`plugins check`"] = archiver(owner, "plugins", "check", url)
    away["`members`"] = archiver(owner, "members")
    here["`hook`"] = archiver(owner, "hook", stdin=payload(session))
    for command in ("save", "status", "plugins", "uninstall"):
        here[f"`{command}`"] = archiver(owner, command)
    teammate.env |= bench.s3.env
    away |= _readers(teammate, url, session.id)
    here |= _readers(owner, "local", session.id)
    return here, away


def _readers(machine, source, session_id):
    steps = {
        "`list`": ["list"],
        "`get`": ["get", session_id],
        "`show`": ["show", session_id],
        "`show --html`": ["show", session_id, "--html", "page.html"],
        "`restore`": ["restore", session_id, "--cwd", machine.project],
        "`search`, first": ["search", "error"],
        "`search` again": ["search", "error"],
        "`sessions`": ["sessions"],
        "`stats`": ["stats"],
        "`export`": ["export", "tables"],
        "`copy` to a folder": ["copy", "--to", machine.home / "copy"],
        "`verify`": ["verify"],
    }
    times = {label: archiver(machine, *step, "--from", source) for label, step in steps.items()}
    python = python_of(machine)
    times["API: list all, read one"] = timed(machine, python, "-c", API, source)
    times["API: sessions, search, show"] = timed(machine, python, "-c", API_SEARCH, source)
    times |= asyncio.run(_mcp(machine, source, session_id))
    removing = ["--yes", "--from", source]
    times["`redact`"] = archiver(machine, "redact", *removing, stdin=b"in-no-session-1")
    times["`delete`"] = archiver(machine, "delete", session_id, *removing)
    times["`prune` of all"] = archiver(machine, "prune", "--older-than", "0d", *removing)
    return times


async def _mcp(machine, source, session_id):
    """Time the server's start, and then a second call of each tool."""
    arguments = ["mcp", "--project", "*", "--from", source]
    server = StdioServerParameters(command=machine.program[0], args=arguments, env=machine.env)
    calls = {"sessions": {}, "search": {"query": "error"}, "read": {"ref": session_id}}
    began = time.perf_counter()
    async with stdio_client(server) as streams, ClientSession(*streams) as client:
        await client.initialize()
        times = {"MCP: start": time.perf_counter() - began}
        for tool, given in [*calls.items()] * 2:
            began = time.perf_counter()
            assert not (await client.call_tool(tool, given)).is_error
            times[f"MCP: `{tool}`"] = time.perf_counter() - began
    return times
