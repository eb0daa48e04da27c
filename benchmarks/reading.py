"""Searching and showing, beside ripgrep and agentsview."""

import shutil
import subprocess
import time
from functools import partial

from benchmarks.bench import against, archiver, duration, medians, needed, timed, usage
from benchmarks.inputs import MB
from tests.support.machine import files_in

QUERIES = ["quetzalcoatl", "permission denied", "package.json", "the", "session docker button"]


def search(bench):
    machine = bench.machine()
    size = bench.corpus.fill(machine, 2000 * MB)
    machine.session().says(f"The release is called {QUERIES[0]}.")
    machine("save")
    machine.settle(600)
    shutil.rmtree(machine.archiver_home / "cache")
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
        own, peer = medians(7, partial(contest, query))
        yield f"`{query}`", duration(own), "`rg -il` " + against(own, peer)


def index(bench):
    owner = bench.machine()
    size = bench.corpus.fill(owner, 1000 * MB)
    session = owner.session().says(f"The release is called {QUERIES[0]}.")
    owner("install")
    owner.settle(600)
    own_first = archiver(owner, "search", QUERIES[0])
    owner.hook(session.says("One more turn."), "Stop")
    after_turn = archiver(owner, "search", QUERIES[0])
    folder = bench.new_path()
    shutil.copytree(owner.store, folder)
    teammate = bench.machine("bob")
    grep = f"find {folder} -name '*.zst' | xargs {needed('zstd')} -dc | grep -c {QUERIES[0]}"

    def contest():
        bench.forget(teammate)
        used = usage(teammate, "search", QUERIES[0], "--from", folder)
        with (teammate.home / "found").open("w") as found:  # grep stops early for /dev/null
            return (
                used.seconds,
                used.peak_megabytes,
                timed(teammate, "sh", "-c", grep, stdout=found),
            )

    seconds, peak, peer = medians(3, contest)
    yield f"{size / MB:,.0f} MB of sessions", "archiver", "compared with"
    yield (
        "a first search of a teammate's folder",
        f"{duration(seconds)}, in {peak:.0f} MB",
        f"`zstd -dc` into `grep` {duration(peer)}; {seconds / peer:.1f} times that",
    )
    for command in ("sessions", "stats"):
        yield f"`{command}` after it", duration(archiver(teammate, command, "--from", folder)), ""
    yield (
        "one's own first, after `install`; after a turn",
        duration(own_first),
        duration(after_turn),
    )
    sizes = (
        sum(f.stat().st_size for f in files_in(p)) for p in (owner.archiver_home / "cache", folder)
    )
    yield "the index, and the archive", *(f"{size / MB:.0f} MB" for size in sizes)
    for query in QUERIES:
        [seconds] = medians(5, lambda query=query: [archiver(owner, "search", query)])
        yield f"`{query}`, warm", duration(seconds), ""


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
