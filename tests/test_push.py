"""What goes to a destination, and what never does."""

import json
import os
import pty
import shutil
import subprocess
import termios
import time
from functools import partial

import pytest

from archiver.system import disk, native
from tests.support.machine import backdate, eventually, files_in, manifests_in, sessions_in
from tests.support.servers import program

COUNTING_PLUGIN = """
import os, archiver

class Counting(archiver.FolderStorage):
    allows_processes = ALLOWED

    def put(self, key, data, tags):
        super().put(key, data, tags)
        with open(self.root + "/pids", "a") as pids:
            pids.write(f"{os.getpid()} ")

@archiver.hookimpl
def archiver_open_storage(url, options):
    return Counting(url.partition(":")[2]) if url.startswith("counting:") else None
"""


def age_segments(bucket, days):
    """Make every segment look as if it had been written some days ago."""
    today, then = (
        time.strftime("%Y%m%d", time.gmtime(time.time() - d * 86_400)) for d in (0, days)
    )
    for path in list(bucket.rglob("*.zst")):
        path.rename(path.with_name(path.name.replace(today, then, 1)))
    for path in bucket.rglob("*.json"):
        path.write_text(path.read_text().replace(f"data/{today}", f"data/{then}"))


def owe(machine, session, bucket):
    """Leave a snapshot in the queue."""
    drive = bucket.rename(bucket.with_name("drive"))
    machine.hook(session)
    machine("push", code=1)
    machine.kill_workers()
    drive.rename(bucket)


def test_what_is_owed_outlives_lost_state_and_a_later_edit(machine, session, bucket):
    owe(machine, session, bucket)
    machine.lose_state()
    (machine.archiver_home / "config.toml").touch()

    assert "sent 1" in machine("push").out


def test_push_builds_on_nothing_of_a_session_that_may_be_pruned(machine, session, bucket):
    backdate(session.path, 100)
    machine("save")
    machine("push", "--all")
    age_segments(bucket, 1)
    [old] = bucket.rglob("*.zst")
    machine.hook(session.says("More."))
    machine.settle()

    old.unlink()
    assert machine.get(session.id, "--from", "team") == session.data


def test_history_from_before_a_destination_goes_only_with_push_all(machine, session, tmp_path):
    machine.hook(session)
    unsaved = machine.session().says("Old, and found by a later sweep.")
    backdate(unsaved.path, 1)
    machine("destination", "add", "team", bucket := tmp_path / "bucket")
    machine("save")
    machine("push")
    assert files_in(bucket) == []

    assert "sent 2" in machine("push", "--all").out
    assert "nothing is owed" in machine("push", "--all").out
    assert sessions_in(bucket) == [unsaved.id, session.id]


def test_a_hand_written_destination_takes_only_its_projects(machine, session, tmp_path):
    machine.configure(
        f'exclude = ["~/work/hr"]\n[destinations.team]\nurl = "{tmp_path}/b"\n'
        'projects = ["~/work/*"]'
    )
    for project in ("hobby", "work/hr"):
        machine.hook(machine.session(project=machine.home / project).says("Not for the team."))
    machine.hook(session)
    machine.settle()
    assert sessions_in(tmp_path / "b") == [session.id]

    machine("push", "--all")
    assert sessions_in(tmp_path / "b") == [session.id]


def test_a_project_that_is_excluded_while_it_is_owed_is_not_sent(machine, session, bucket):
    owe(machine, session, bucket)
    config = machine.archiver_home / "config.toml"
    config.write_text('exclude = ["~/work"]\n' + config.read_text())

    machine("push")

    assert files_in(bucket) == []


def test_a_changed_url_is_a_new_destination(machine, session, bucket):
    owe(machine, session, bucket)
    (elsewhere := bucket.with_name("elsewhere") / "v1").mkdir(parents=True)
    config = machine.archiver_home / "config.toml"
    config.write_text(config.read_text().replace("/bucket", "/elsewhere"))

    machine("push", code=1)

    assert files_in(elsewhere) == []


def test_archiver_url_gets_only_its_own_hooks_session(machine, session, bucket, tmp_path):
    env = {"ARCHIVER_URL": f"file://{tmp_path}/ci"}
    machine.hook(machine.session(project=machine.home / "other").says("Waiting."), trigger="auto")
    machine.kill_workers()
    backdate(machine.session().says("Swept up.").path, 1)

    machine.hook(session, "SessionStart", source="startup", env=env)
    machine.hook(session, env=env)
    machine.settle()
    machine("push", "--all", env=env)
    assert sessions_in(tmp_path / "ci") == [session.id]

    machine(
        "save",
        (named := machine.session().says("Saved by name.")).path,
        env=env | {"ARCHIVER_WAIT": "1"},
    )
    assert sessions_in(tmp_path / "ci") == [session.id, named.id]


def test_archiver_wait_uploads_before_the_hook_exits_and_at_stop_too(machine, session, tmp_path):
    env = {"ARCHIVER_URL": f"file://{tmp_path}/ci", "ARCHIVER_WAIT": "1", "ARCHIVER_USER": "robot"}

    machine.hook(session, "Stop", env=env)

    assert [(m["user"], m["event"]) for m in manifests_in(tmp_path / "ci")] == [("robot", "Stop")]


def test_a_password_in_archiver_url_is_written_nowhere(machine, session):
    env = {"ARCHIVER_URL": "ftp://ada:hunter2secret@127.0.0.1:9/x", "ARCHIVER_WAIT": "1"}
    told = (
        machine.hook(session, env=env, code=1).err
        + machine("status", code=1).out
        + machine("push", code=1).err
    )

    assert "ARCHIVER_URL set" in told and "hunter2" not in told
    assert not any(b"hunter2" in path.read_bytes() for path in files_in(machine.archiver_home))
    machine.kill_workers()
    machine("destination", "remove", "ARCHIVER_URL")
    machine("status")


def test_a_renamed_user_goes_on_with_the_same_session(machine, session, bucket):
    machine.hook(session)
    machine("push")
    config = machine.archiver_home / "config.toml"
    config.write_text('user = "lovelace"\n' + config.read_text())
    machine.hook(session.says("More."))
    machine("push")

    assert [manifest["user"] for manifest in manifests_in(bucket)] == ["ada", "lovelace"]
    assert machine.get(session.id) == machine.get(f"lovelace/{session.id}") == session.data
    assert len(machine.json("list")) == 2


@pytest.mark.parametrize(("days", "reused"), [(6, True), (7, False)])
def test_push_builds_on_no_segment_a_week_old(machine, session, bucket, days, reused):
    machine.hook(session)
    machine.settle()
    age_segments(bucket, days)
    old = set(bucket.rglob("*.zst"))
    machine.hook(session.says("More."))
    machine.settle()

    assert len(set(bucket.rglob("*.zst")) - old) == (1 if reused else 2)
    if not reused:
        for path in old:
            path.unlink()
    assert machine.get(session.id, "--from", "team", "--full") == session.data


@pytest.mark.parametrize("allowed", [True, False])
def test_a_large_push_uses_several_processes_only_where_the_storage_allows(
    machine, plug_in, tmp_path, allowed
):
    plug_in("counting", COUNTING_PLUGIN.replace("ALLOWED", str(allowed)))
    sessions = [machine.session().says(f"Number {number}") for number in range(600)]
    machine("save")
    machine("destination", "add", "team", f"counting:{(bucket := tmp_path / 'bucket')}")
    (bucket / "pids").unlink()

    assert "sent 600" in machine("push", "--all").out

    assert sorted(sessions_in(bucket)) == sorted(each.id for each in sessions)
    assert (len(set((bucket / "pids").read_text().split())) > 1) is (
        allowed and os.process_cpu_count() > 1
    )


def test_one_failing_destination_holds_back_no_other(machine, session, bucket, tmp_path):
    machine("destination", "add", "broken", tmp_path / "broken")
    shutil.rmtree(tmp_path / "broken")
    (tmp_path / "broken").touch()
    machine.hook(session)

    assert "1 snapshot still owed" in machine("push", code=1).err
    assert sessions_in(bucket) == [session.id]
    status = machine.json("status", code=1)
    assert [
        (each["name"], each["owed"], bool(each["error"])) for each in status["destinations"]
    ] == [("team", 0, False), ("broken", 1, True)]
    done = machine("get", session.id)
    assert done.stdout == session.data and "broken" in done.err


def test_a_damaged_snapshot_holds_back_no_other(machine, session, bucket):
    other = machine.session().says("Sound.")
    (config := machine.archiver_home / "config.toml").write_text((good := config.read_text()) + "[")
    machine.hook(session), machine.hook(other), machine.settle()
    next(machine.store.glob(f"v1/*/sessions/{session.id}/data/*")).write_bytes(b"rot")
    config.write_text(good)

    assert "verify --repair" in machine("push", code=1).err
    assert sessions_in(bucket) == [other.id]
    machine("verify", "--repair")
    machine("push")


def test_a_newer_snapshot_from_another_machine_wins(machine, session, bucket, new_machine):
    machine.hook(session)
    machine.settle()
    laptop = new_machine("ada")
    laptop("install", bucket)
    laptop("restore", session.id)
    continued = laptop.session(session.id, machine.project).says("From the laptop.")
    laptop.hook(continued, "SessionEnd")
    laptop.settle()

    assert machine.get(session.id) == continued.data != session.data


def test_a_tmpdir_that_someone_else_prepared_is_refused(machine):
    (machine.home / "tmp" / f"archiver-{os.getuid()}").symlink_to(machine.project)

    assert "not a folder private to you" in machine("install", "tmpdir:", code=1).err


def test_a_folder_that_a_group_shares_stays_open_to_it(machine, session, tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o770)
    machine.hook(session, env={"ARCHIVER_URL": str(shared), "ARCHIVER_WAIT": "1"})

    assert {path.stat().st_mode & 0o777 for path in shared.rglob("*")} == {0o770, 0o640}


class TestEncryption:
    @pytest.fixture
    def key(self, tmp_path):
        subprocess.run(
            [program("age-keygen"), "-o", tmp_path / "key.txt"], check=True, capture_output=True
        )
        return tmp_path / "key.txt"

    @pytest.fixture
    def vault(self, machine, session, key, tmp_path):
        public = key.read_text().partition("public key: ")[2].split()[0]
        machine("destination", "add", "vault", tmp_path / "vault", "--recipient", public)
        machine.hook(session)
        machine("push")
        machine.hook(session.says("More."))
        machine("push")
        return tmp_path / "vault"

    def test_the_public_key_is_enough_to_write_and_age_can_read(self, session, vault, key):
        def decrypt(path):
            return subprocess.run(
                ["age", "-d", "-i", key, path], capture_output=True, check=True
            ).stdout

        folder = vault / "v1" / "ada" / "sessions" / session.id
        manifest = json.loads(decrypt(max(folder.glob("snapshots/*.age"))))
        frames = b"".join(
            decrypt(folder / segment["key"]) for segment in manifest["files"][0]["segments"]
        )

        assert (
            subprocess.run([program("zstd"), "-d"], input=frames, capture_output=True).stdout
            == session.data
        )
        assert len(list(folder.glob("data/*"))) == 2
        assert all(path.name.endswith((".age", "~-")) for path in files_in(vault))

    def test_a_reader_needs_the_key_and_is_told_so(
        self, session, vault, key, new_machine, tmp_path
    ):
        bob = new_machine("bob")
        subprocess.run(
            ["age-keygen", "-o", tmp_path / "wrong.txt"], check=True, capture_output=True
        )
        key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))

        for command in (["get", session.id], ["search", "cart"], ["stats"], ["verify"]):
            assert "is encrypted; give" in bob(*command, "--from", vault, code=1).err
        assert (
            "not in"
            in bob(
                "get", session.id, "--from", vault, "--identity", tmp_path / "wrong.txt", code=1
            ).err
        )
        assert [row["project"] for row in bob.json("list", "--from", vault)] == [None, None]
        assert bob.json("list", "--from", vault, "--identity", key)[0]["project"] == session.project
        assert bob.get(session.id, "--from", vault, "--identity", key) == session.data

    def test_an_ssh_key_serves_too(self, machine, session, tmp_path):
        subprocess.run(
            [program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", tmp_path / "id"], check=True
        )
        public = (tmp_path / "id.pub").read_text()
        machine(
            "destination",
            "add",
            "vault",
            tmp_path / "v",
            "--recipient",
            public,
            "--identity",
            tmp_path / "id",
        )
        machine.hook(session)
        machine("push")

        assert machine.get(session.id, "--from", "vault") == session.data


def is_waiting_for_a_lock(process):
    with open("/proc/locks") as locks:
        return any("->" in line and f" {process.pid} " in line for line in locks)


def test_a_long_push_shows_progress_only_on_a_terminal(machine, session, bucket):
    machine("save")
    machine("push", "--all")
    machine.settle()
    [queue] = (machine.archiver_home / "queue").iterdir()
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    shown = []
    for stderr in (theirs, subprocess.PIPE):
        shutil.rmtree(bucket / "v1")
        with disk.Lock(
            str(machine.archiver_home / "locks" / f"push-{queue.name}")
        ):  # as if a worker were slow
            command = [*machine.program, "push", "--all"]
            process = subprocess.Popen(command, env=machine.env, stderr=stderr)
            eventually(partial(is_waiting_for_a_lock, process))
            time.sleep(0.6)  # a bar shows only after half a second
        shown.append(process.communicate()[1])

    assert b"pushing: 100%" in native.read_available(ours, 5) and shown == [None, b""]
