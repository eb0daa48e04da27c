"""archiver says "uploaded", "sent", "unchanged" and "nothing is owed" only when they hold."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyrage
import pytest

from tests.support import docs
from tests.support.machine import files_in, manifests_in, sessions_in
from tests.support.servers import program
from tests.test_masking import TOKEN


def pruning_says(machine, session):
    done = machine("prune", "--older-than", "0d", stdin=b"n\n", code=1)
    return next(line for line in done.out.splitlines() if session.id in line).split("  ")[-1]


def new_key(path):
    identity = pyrage.x25519.Identity.generate()
    path.write_text(str(identity))
    return str(identity.to_public())


class TestPrune:
    @pytest.fixture(autouse=True)
    def uploaded(self, machine, session, bucket):
        for text in ("One.", "Two."):
            machine.hook(session.says(text))
            machine.settle()

    def test_it_asks_the_destination_and_needs_no_receipt(self, machine, session, bucket):
        machine.lose_state()
        assert pruning_says(machine, session) == "uploaded to team"

        shutil.rmtree(bucket / "v1")
        assert pruning_says(machine, session) == "the only copy"

    @pytest.mark.parametrize("harm", ["first manifest", "missing segment", "corrupt segment"])
    def test_it_asks_about_the_whole_history(self, machine, session, bucket, harm):
        last_segment = manifests_in(bucket)[-1]["files"][0]["segments"][-1]["key"]
        victim = min(bucket.rglob("*.json" if "manifest" in harm else last_segment))
        victim.write_bytes(b"rot") if "corrupt" in harm else victim.unlink()

        assert pruning_says(machine, session) == "the only copy of 1 snapshot; team has the rest"

    def test_it_says_when_only_a_masked_copy_would_remain(self, machine, session):
        machine.hook(session.says(TOKEN))
        machine.settle()

        assert pruning_says(machine, session) == "only a masked copy would remain, in team"

    @pytest.mark.parametrize("why", ["unmounted", "write_only = true", "broken ["])
    def test_it_says_when_it_cannot_confirm(self, machine, session, bucket, why):
        if why == "unmounted":
            shutil.rmtree(bucket)
        else:
            with (machine.archiver_home / "config.toml").open("a") as config:
                config.write(why)

        assert pruning_says(machine, session).startswith("cannot confirm")

    def test_a_pruned_session_is_called_that_and_is_saved_again_by_name(self, machine, session):
        machine("prune", "--older-than", "0d", "--yes")

        assert machine("save").out == "Saved 0 snapshots, 1 pruned earlier.\n"
        assert "Saved 1 snapshot" in machine("save", session.path).out
        assert machine.get(session.id, "--from", "local") == session.data


class _RefusingGcs(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        errors = [{"reason": "conditionNotMet", "message": self.server.message}]
        self._answer(412, {"error": {"message": self.server.message, "errors": errors}})

    def do_GET(self):
        is_listing = self.path.partition("?")[0].endswith("/o")
        self._answer(200 if is_listing and self.server.status == 404 else self.server.status, {})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


POLICY = "Requested encryption type for object is not compliant with the bucket's configuration."
EXISTS = "At least one of the pre-conditions you specified did not hold."


@pytest.mark.parametrize(
    ("message", "status_of_reads", "owed"),
    [(POLICY, 404, 1), (POLICY, 403, 1), (EXISTS, 404, 1), (EXISTS, 403, 0)],
)
def test_a_412_from_gcs_counts_as_stored_only_if_the_object_exists(
    machine, session, message, status_of_reads, owed
):
    with ThreadingHTTPServer(("127.0.0.1", 0), _RefusingGcs) as server:
        server.message, server.status = message, status_of_reads
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        machine.configure(
            f'[destinations.team]\nurl = "gs://b"\noptions.endpoint_url = "{endpoint}"'
        )
        machine.hook(session)
        machine.settle()
        done = machine("push", code=owed)
        server.shutdown()

    assert (message in done.err) == bool(owed)
    assert machine.json("status", code=owed)["destinations"][0]["owed"] == owed


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
def test_an_unmounted_drive_is_not_made_anew(machine, session, bucket, leaves_a_mount_point):
    drive = bucket.rename(bucket.with_name("drive"))
    if leaves_a_mount_point:
        bucket.mkdir()
    machine.hook(session)
    machine("list", "--from", "local")
    machine.kill_workers()
    machine.lose_state()

    assert "mount its drive" in machine("push", code=1).err
    assert list(bucket.rglob("*")) == [] and bucket.exists() == leaves_a_mount_point
    drive.replace(bucket)
    machine("push")
    assert sessions_in(bucket) == [session.id]


@pytest.mark.parametrize("deleted", ["the session", "one segment"])
def test_a_put_only_writer_commits_whole_snapshots_after_an_admins_delete(
    machine, session, minio, relay, new_machine, deleted
):
    bucket, admin = minio.new_bucket(), new_machine("admin")
    policy = docs.policy("put-only writer").replace("acme", bucket)
    machine.env |= minio.user_with(policy.replace("${aws:username}", "ada"))
    machine.env["AWS_ENDPOINT_URL"] = relay.endpoint
    url = f"s3://{bucket}/claude"
    assert "may only put" in machine("install", url).out
    for text in (os.urandom(300_000).hex(), "Two."):
        relay.sent.clear()
        machine.hook(session.says(text))
        machine.settle()
    assert sum(map(len, relay.sent)) < 30_000  # the large segment was asked about, and not sent

    if deleted == "the session":
        told = admin("delete", session.id, "--from", url, "--yes", env=minio.env).err
        assert "their machine sends it again" in told
    else:
        minio.client.delete_object(Bucket=bucket, Key=minio.keys(bucket)[2])
    machine.hook(session.says("Three."))
    machine.settle()

    assert admin.get(session.id, "--from", url, env=minio.env) == session.data
    admin("verify", "--from", url, env=minio.env)


def test_push_all_mends_what_the_destination_has_lost(machine, session, bucket):
    machine.hook(session)
    machine.settle()
    next(bucket.rglob("*.zst")).unlink()

    assert "sent 1" in machine("push", "--all").out
    assert machine.get(session.id, "--from", "team") == session.data
    machine.lose_state()
    assert "nothing is owed" in machine("push", "--all").out


@pytest.mark.parametrize("was_encrypted", [True, False])
def test_a_new_recipient_reads_everything_after_push_all(
    machine, session, tmp_path, new_machine, was_encrypted
):
    vault, bob = tmp_path / "vault", new_machine("bob")
    old = ["--recipient", new_key(tmp_path / "old")] if was_encrypted else []
    machine("destination", "add", "vault", vault, *old)
    for text in ("One.", "Two."):
        machine.hook(session.says(text))
    machine.settle()

    machine("destination", "add", "vault", vault, "--recipient", new_key(tmp_path / "new"))
    assert "sent 2" in machine("push", "--all").out
    assert "no key here opens it" in pruning_says(machine, session) or not was_encrypted

    for key in ("new", "old") if was_encrypted else ("new",):
        there = ["--from", vault, "--identity", tmp_path / key]
        assert bob.get(session.id, "--full", *there) == session.data
        assert "2 snapshots, 2 segments: all whole" in bob("verify", *there).out
        assert len(bob.json("list", "--project", "shop", *there)) == 2


@pytest.mark.parametrize("remedy", ["add", "push --all", "remove"])
def test_a_queue_that_an_edit_has_stranded_is_a_failure_until_it_is_dealt_with(
    machine, session, tmp_path, remedy
):
    machine.configure('[destinations.team]\nurl = "flie:///mistyped"')
    machine.hook(session)
    machine.settle()
    machine.configure(f'[destinations.team]\nurl = "{tmp_path}/team"')

    told = machine("push", code=1).err
    assert (
        "1 snapshot still owed to team" in told and "team, whose" in machine("status", code=1).out
    )
    assert "not uploaded yet" in machine.greeting(session)
    [command] = [text for text in [*told.split("`")[1::2], "archiver push --all"] if remedy in text]
    machine.shell(command)

    machine("push"), machine("status")
    assert sessions_in(tmp_path / "team") == ([] if remedy == "remove" else [session.id])


def test_install_says_that_an_earlier_limit_still_holds_and_how_to_lift_it(machine, tmp_path):
    machine("install", tmp_path / "team", "--scope", "project")

    said = machine("install", tmp_path / "team").out
    assert f"only the sessions of {machine.project}." in said
    machine.shell(said.partition("run: ")[2].splitlines()[0])
    machine.hook(other := machine.session(project=machine.home / "other").says("Elsewhere."))
    machine.settle()

    assert sessions_in(tmp_path / "team") == [other.id]


def test_project_scope_offers_git_nothing_and_refuses_a_tracked_file(machine):
    program("git")
    machine("install", "--scope", "project")
    assert machine.shell("git init -q . && git status --porcelain") == ""

    machine.shell("git add --force .claude/settings.local.json")
    assert "git rm --cached" in machine("install", "--scope", "project", code=1).err


@pytest.mark.parametrize("gone", ["the interpreter", "the package"])
def test_status_fails_a_hook_that_cannot_run(machine, gone):
    machine("install")
    machine("status")
    if gone == "the package":
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", machine.home / "env"])
    settings = machine.claude / "settings.json"
    settings.write_text(
        settings.read_text().replace(sys.executable, f"{machine.home}/env/bin/python")
    )

    assert "cannot run" in machine("status", code=1).out
    machine("install")
    machine("status")


class TestOneSessionOnTwoMachines:
    @pytest.fixture
    def laptop(self, machine, session, bucket, new_machine):
        machine.hook(session)
        machine.settle()
        laptop = new_machine("ada")
        laptop("install", bucket)
        laptop("restore", session.id, "--cwd", ".")
        return laptop

    def ends(self, machine, session):
        machine.hook(session, "SessionEnd")
        machine.settle()

    @pytest.mark.parametrize("days_behind", [0, 1])
    def test_closing_the_stale_window_hides_no_work(
        self, machine, session, bucket, laptop, days_behind
    ):
        continued = laptop.session(session.id).days_ago(days_behind).says("From the laptop.")
        laptop.hook(continued)
        laptop.settle()
        assert machine("get", session.id).err == ""
        self.ends(machine, session.is_opened_and_closed())
        assert len(manifests_in(bucket)) == 3

        for reader in (machine, laptop):
            done = reader("get", session.id)
            assert done.stdout == continued.data and "diverged" in done.err
        session.path.unlink()
        assert "diverged" in machine("restore", session.id, "--cwd", ".").err
        assert b"From the laptop." in session.data

    def test_when_both_have_work_the_other_copy_is_named(self, machine, session, laptop):
        session.says("Earlier, on the desktop.")
        self.ends(laptop, continued := laptop.session(session.id).says("Later, on the laptop."))
        self.ends(machine, session)

        done = laptop("get", session.id)
        assert done.stdout == continued.data and "has work that this one lacks" in done.err
        [other] = [word for word in done.err.split() if "@" in word]
        assert laptop.get(other) == session.data
        assert b"on the desktop" in laptop.get(session.id, "--full")


def test_a_snapshot_dated_in_the_future_does_not_own_latest(machine, session):
    wrong = machine.session().says("Saved while the clock was wrong.")
    machine.hook(wrong)
    [manifest] = machine.manifests()
    for path in files_in(machine.store):
        if manifest["id"] in path.name:
            path.write_text(path.read_text().replace(f'"{manifest["id"][:4]}', '"2099'))
            path.rename(path.with_name("2099" + path.name[4:]))
    machine.hook(session)
    assert machine.get("latest") == session.data

    machine.hook(wrong.says("The clock is right again."))
    assert machine.get("latest") == wrong.data
