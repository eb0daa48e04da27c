"""Searching and showing, beside ripgrep and agentsview."""

import subprocess
import time
from functools import partial

from benchmarks.bench import against, archiver, duration, medians, needed, timed
from benchmarks.inputs import MB

QUERIES = ["quetzalcoatl", "permission denied", "package.json", "the"]


def search(bench):
    machine, size = bench.machine(), 0
    while size < 2000 * MB:
        sessions = bench.corpus.sessions(machine, 100)
        size += sum(len(session.data) for session in sessions)
    sessions[0].says(f"The release is called {QUERIES[0]}.")
    machine("save")
    offline = {
        "AGENTSVIEW_NO_DAEMON": "1",
        "AGENTSVIEW_TELEMETRY_ENABLED": "0",
        "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
        "CLAUDE_PROJECTS_DIR": str(machine.claude / "projects"),
    }
    peer = timed(machine, needed("agentsview"), "sync", env=offline)
    own = archiver(machine, "search", QUERIES[0])
    index = sum(path.stat().st_size for path in (machine.archiver_home / "cache").iterdir())
    yield f"{size / MB:,.0f} MB of sessions", "archiver", "peer"
    yield f"indexing, into {index / MB:.0f} MB", duration(own), "agentsview " + against(own, peer)

    def contest(query):
        ripgrep = [needed("rg"), "--hidden", "-ilF", query, machine.claude]
        with (machine.home / "found").open("w") as found:  # rg stops early for /dev/null
            return archiver(machine, "search", query), timed(machine, *ripgrep, stdout=found)

    for query in QUERIES:
        assert machine.json("search", query)
        own, peer = medians(7, partial(contest, query))
        yield f"`{query}`", duration(own), "`rg -il` " + against(own, peer)


def show(bench):
    machine = bench.machine()
    session = bench.corpus.session(machine, 50 * MB)
    machine("save")

    def contest():
        began = time.perf_counter()
        command = [*machine.program, "show", session.id]
        with subprocess.Popen(command, env=machine.env, stdout=subprocess.PIPE) as process:
            assert process.stdout.read(1)
            first = time.perf_counter() - began
            process.stdout.read()
        whole = time.perf_counter() - began
        return first, whole, archiver(machine, "show", session.id, "--html", "page.html")

    yield "a 50 MB session", "first byte", "all of it", "`--html`"
    yield "`show`", *map(duration, medians(5, contest))
