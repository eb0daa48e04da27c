"""Copying and exporting whole archives."""

from benchmarks.bench import against, archiver, duration, medians, timed, usage
from benchmarks.inputs import MB


def copy(bench):
    yield "`copy` from MinIO to `local`", "archiver", "restic copy"
    for label, largest in (("sessions of 50 MB", 50 * MB), ("usual sessions", None)):
        owner, new = bench.machine(), bench.machine()
        size = bench.corpus.fill(owner, 1000 * MB, largest)
        owner("save")
        url = f"s3://{bench.connect(owner)}/claude"
        owner("push", "--all")
        source = bench.restic(owner, on_s3=True)
        timed(owner, *source, "backup", owner.claude)
        new.env |= bench.s3.env | {"RESTIC_FROM_PASSWORD": "benchmark"}

        def contest(new=new, url=url, source=source):
            bench.forget(new)
            own = archiver(new, "copy", "--from", url, "--to", "local")
            return own, timed(new, *bench.restic(new), "copy", "--from-repo", source[-1])

        own, peer = medians(3, contest)
        yield f"{size / MB:,.0f} MB in {label}", duration(own), against(own, peer)


def export(bench):
    machine = bench.machine(extras="parquet")
    size = bench.corpus.fill(machine, 1000 * MB)
    machine("save")
    [seconds] = medians(3, lambda: [archiver(machine, "export", bench.new_path())])
    archiver(machine, "export", out := bench.new_path())
    yield f"`export` of {size / MB:,.0f} MB", "time", "speed"
    yield "the first", duration(seconds), f"{size / MB / seconds:.0f} MB/s"
    yield "again, unchanged", duration(archiver(machine, "export", out)), ""


def tenfold(bench):
    owner, new = bench.machine(extras="parquet"), bench.machine()
    size = 0
    for _ in range(10):  # the transcripts are removed as they are saved, to spare the disk
        size += bench.corpus.fill(owner, 1000 * MB)
        owner("save")
        for path in owner.claude.rglob("*.jsonl"):
            path.unlink()
    url = f"s3://{bench.connect(owner)}/claude"
    new.env |= bench.s3.env
    yield f"{size / MB:,.0f} MB of usual sessions", "peak", "time"
    for label, machine, arguments in (
        ("`export`", owner, ["export", bench.new_path()]),
        ("`copy` to MinIO", owner, ["copy", "--to", "team"]),
        ("`copy` from there", new, ["copy", "--from", url, "--to", "local"]),
    ):
        used = usage(machine, *arguments)
        yield label, f"{used.peak_megabytes:.0f} MB", duration(used.seconds)
