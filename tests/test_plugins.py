"""Other people's plugins: what they get from the core, and how little harm they can do."""

import json
import subprocess
import sys

import pytest

from archiver.plugin_host import scaffold
from tests.support import docs
from tests.support.machine import backdate, files_in, manifests_in
from tests.support.servers import program
from tests.test_masking import TOKEN

IMPATIENT = (
    "from archiver.plugin_host import isolation; isolation.DEADLINE_SECONDS = 1.5; "
    "from archiver.__main__ import main; main()"
)


@pytest.fixture
def four_methods(tmp_path):
    folder, _ = scaffold.create("demo", tmp_path)
    return (folder / "archiver_demo" / "__init__.py").read_text()


EVERY_FIRST_TRY_FAILS = """
tried = set()
def flaky(real):
    def call(self, key, *rest):
        if (real, key) not in tried:
            tried.add((real, key))
            raise archiver.StorageError("try again")
        return real(self, key, *rest)
    return call
for name in ("put", "get", "list", "delete"):
    setattr(DemoStorage, name, flaky(getattr(DemoStorage, name)))
"""


def test_four_methods_get_masking_encryption_retries_and_every_command(
    machine, plug_in, four_methods, tmp_path
):
    plug_in("demo", four_methods + EVERY_FIRST_TRY_FAILS)
    subprocess.run(
        [program("age-keygen"), "-o", key := tmp_path / "key"], check=True, capture_output=True
    )
    public = key.read_text().partition("public key: ")[2].split()[0]
    old, new = machine.session().says("Old."), machine.session().says(TOKEN)
    backdate(old.path, 100)
    machine(
        "destination",
        "add",
        "demo",
        f"demo://{tmp_path}/d",
        "--recipient",
        public,
        "--identity",
        key,
    )
    machine("save")
    machine("push", "--all")
    there = ("--from", "demo")

    assert sum(path.suffix == ".age" for path in files_in(tmp_path / "d")) == 4
    assert machine.get(new.id, *there) == new.data.replace(TOKEN.encode(), b"*" * 40)
    assert "2 snapshots, 2 segments: all whole" in machine("verify", *there).out
    machine("prune", "--older-than", "90d", "--yes", *there)
    assert [row["session_id"] for row in machine.json("list", *there)] == [new.id]
    machine("delete", new.id, "--yes", *there)
    assert files_in(tmp_path / "d") == [tmp_path / "d" / "v1" / "ada" / "deleted" / new.id]


OPENS = (
    "import archiver, os, sys, time\n"
    "@archiver.hookimpl\ndef archiver_open_storage(url, options):\n    "
)
HEARS = OPENS.replace("open_storage(url, options)", "snapshot_stored(snapshot)")
FAULTS = {
    "import": ("import missing_module", "cannot be imported: ModuleNotFoundError"),
    "exit": ("raise SystemExit(2)", "cannot be imported"),
    "slow import": ("import time; time.sleep(600)", "hangs when it is imported"),
    "signature": (OPENS.replace("options", "config") + "pass", "config"),
    "misspelt hook": (
        OPENS.replace("open_storage", "open_storge") + "pass",
        "archiver_open_storge",
    ),
    "no hook": ("def archiver_open_storage(url): pass", "@archiver.hookimpl"),
    "raises": (OPENS + "1 / 0", "raised in archiver_open_storage: ZeroDivisionError"),
    "prints": (OPENS + "print('noise'); os.write(1, b'noise'); os.system('echo noise')", "prints"),
    "hangs": (OPENS + "time.sleep(600)", "hangs in archiver_open_storage"),
    "raises later": (HEARS + "1 / 0", "raised in archiver_snapshot_stored"),
    "hangs later": (HEARS + "time.sleep(600)", "hangs in archiver_snapshot_stored"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_plugin_is_named_and_harms_nothing(machine, session, bucket, plug_in, fault):
    source, cause = FAULTS[fault]
    plug_in("bad", source)
    machine.program = [sys.executable, "-c", IMPATIENT]

    done = machine.hook(session, trigger="auto")
    assert (done.out, done.err) == ("", "")
    machine.kill_workers()
    machine("push")

    assert len(manifests_in(bucket)) == 1
    assert machine.get(session.id, "--from", "team") == session.data
    for command in ("status", "plugins"):
        assert any("'bad'" in line and cause in line for line in machine(command).out.splitlines())


@pytest.mark.parametrize(
    ("body", "cause"),
    [("raise KeyError(7)", "raised in put: KeyError"), ("time.sleep(600)", "no answer to a put")],
)
def test_a_storage_that_raises_or_hangs_holds_back_no_other(
    machine, session, bucket, plug_in, four_methods, body, cause
):
    plug_in(
        "demo", f"{four_methods}\nimport time\ndef put(*arguments): {body}\nDemoStorage.put = put"
    )
    with (machine.archiver_home / "config.toml").open("a") as config:
        config.write(f'[destinations.other]\nurl = "demo://{machine.project}"\ntimeout = 1\n')
    machine.hook(session, trigger="auto")
    machine.kill_workers()

    assert cause in machine("push", code=1).err
    assert len(manifests_in(bucket)) == 1
    assert all(
        "plugin 'demo'" in machine(command, code=None).out for command in ("status", "plugins")
    )


def test_an_unknown_url_lists_the_plugins_and_a_bundled_scheme_can_be_taken_over(
    machine, session, plug_in, four_methods, tmp_path
):
    error = machine("install", "nowhere://x", code=1).err
    assert "no plugin takes nowhere://x" in error and "gemini, local, s3" in error

    plug_in("s3", four_methods.replace("demo://", "s3://"))
    machine("install", f"s3://{tmp_path}/taken")
    machine.hook(session)
    machine.settle()

    assert len(manifests_in(tmp_path / "taken")) == 1
    assert any(
        line.split()[:4] == ["s3", "1.2", "archiver-s3", "s3:///PATH"]
        for line in machine("plugins").out.splitlines()
    )


def test_check_needs_no_pytest_and_says_what_to_mend(machine, plug_in, four_methods, tmp_path):
    plug_in("demo", four_methods.replace("missing_ok=True", ""))
    (tmp_path / "site" / "pytest.py").write_text("raise ImportError")

    report = machine("plugins", "check", f"demo://{tmp_path}/d", code=1).out

    assert (
        "FAIL  delete_absent_key: Let delete of an absent key succeed" in report
        and "1 failed" in report
    )
    assert files_in(tmp_path / "d") == []


def test_a_new_plugin_is_typed_and_passes_its_own_tests_unedited(machine):
    machine("plugins", "new", "My_Store")
    project = machine.project / "archiver-my-store"

    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=project,
        env=machine.env,
        capture_output=True,
        text=True,
    )

    assert "16 passed" in tests.stdout and (project / "archiver_my_store" / "py.typed").exists()
    for name in ("my-store", "s3", "../x"):
        machine("plugins", "new", name, code=1)


def test_the_documented_listener_logs_context_pressure(machine, session, bucket, plug_in):
    plug_in(
        "pressure",
        next(code for code in docs.blocks("plugins.md", "python") if "snapshot_stored" in code),
    )
    machine.hook(session, usage_percent=82)
    machine.settle()

    line = json.loads((machine.home / "context-pressure.jsonl").read_text())
    assert (line["destination"], line["usage_percent"], line["session_id"]) == (
        "team",
        "82",
        session.id,
    )


@pytest.mark.parametrize("error", ["archiver.StorageError", "ConnectionRefusedError"])
def test_an_outage_while_opening_a_storage_is_no_refusal(machine, session, plug_in, error):
    plug_in("demo", f"{OPENS}raise {error}('the service is down')")
    assert "added all the same" in machine("destination", "add", "demo", "demo://x").err
    machine.hook(session)

    assert "the service is down" in machine("push", code=1).err
    assert machine.greeting(session) == ""
    assert machine.json("list")[0]["session_id"] == session.id


WRAPS = """
import archiver, pathlib
def note(text):
    with open(pathlib.Path.home() / "heard", "a") as file:
        print(text, file=file)

@archiver.hookimpl(wrapper=True)
def archiver_open_storage(url):
    storage = yield
    note(type(storage).__name__)
    return storage

@archiver.hookimpl(specname="archiver_snapshot_stored", tryfirst=True)
def archiver_one(): note("first")

@archiver.hookimpl(specname="archiver_snapshot_stored")
def archiver_other(): note("second")
"""


def test_hooks_mean_what_they_do_in_pluggy(machine, session, bucket, plug_in):
    plug_in("wraps", WRAPS)
    machine.hook(session.says("More."))
    machine.settle()

    assert (machine.home / "heard").read_text().split() == ["FolderStorage", "first", "second"]


@pytest.mark.parametrize(
    "body", ["1 / 0; yield", "yield; 1 / 0", "yield; yield", "yield; return 7", "return; yield"]
)
def test_a_faulty_wrapper_changes_nothing(machine, session, bucket, plug_in, body):
    plug_in("wraps", OPENS.replace("hookimpl", "hookimpl(wrapper=True)") + body)
    machine.hook(session.says("More."))
    machine("push")

    assert len(manifests_in(bucket)) == 1
    assert "Problem: plugin 'wraps'" in machine("plugins").out


def test_a_plugin_hears_of_each_new_snapshot_with_no_destination(machine, session, plug_in):
    reads_it = "open(os.environ['HOME'] + '/heard', 'ab')"
    reads_it += ".write(archiver.open_archive().read(snapshot.ref))"
    plug_in("hears", HEARS.replace("stored", "sealed") + reads_it)
    machine.hook(session), machine.settle()
    other = machine.session().says("Another.")
    machine("save", other.path), machine("save", other.path)

    assert (machine.home / "heard").read_bytes() == session.data + other.data


@pytest.mark.parametrize("fault", ["print('noise')", "1 / 0"])
def test_a_mended_plugin_is_no_longer_blamed(machine, session, bucket, plug_in, tmp_path, fault):
    plug_in("mended", HEARS + fault)
    machine.hook(session.says("More.")), machine.settle()
    assert "'mended'" in machine("status").out

    (tmp_path / "site" / "plugin_mended.py").write_text(HEARS + "pass")
    assert "'mended'" not in machine("status").out
