"""A team's bucket, on real servers."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress

import paramiko
import pytest
from archiver_s3.storage import S3Storage

from archiver.state import home
from tests.support import docs
from tests.support.machine import backdate, eventually, files_in
from tests.support.servers import Relay

FIGURES = {
    "token_count": 820000,
    "context_window_size": 1000000,
    "usage_percent": 82,
    "auto_compact_threshold": 850000,
}


def tags_of(session):
    return {"session_id": session.id, "trigger": "auto"} | {
        name: str(value) for name, value in FIGURES.items()
    }


@pytest.fixture
def team(machine, s3):
    machine.env |= s3.env
    machine("install", f"s3://{(bucket := s3.new_bucket())}/claude")
    return bucket


@pytest.fixture
def relayed(machine, s3, relay):
    machine.env |= s3.env | {"AWS_ENDPOINT_URL": relay.endpoint}
    machine("destination", "add", "team", f"s3://{(bucket := s3.new_bucket())}")
    with (machine.archiver_home / "config.toml").open("a") as config:
        config.write("timeout = 3\n")
    return bucket


def test_a_hook_alone_puts_a_tagged_session_in_s3(machine, session, s3, team, new_machine):
    machine.hook(session, trigger="auto", **FIGURES)
    machine.settle()

    log_entry, segment, manifest = s3.keys(team)
    assert log_entry.startswith("claude/v1/ada/log/")
    assert s3.metadata(team, segment) == s3.metadata(team, manifest) == tags_of(session)
    assert (
        new_machine("bob").get(session.id[:8], "--from", f"s3://{team}/claude", env=s3.env)
        == session.data
    )


def test_a_hook_alone_puts_a_tagged_session_in_gcs(machine, session, gcs, new_machine):
    machine("install", url := f"gs://{(bucket := gcs.new_bucket())}/claude", env=gcs.env)
    machine.hook(session, trigger="auto", **FIGURES)
    machine.settle()

    assert [item.get("metadata") or {} for item in gcs.objects(bucket)] == [
        {},
        tags_of(session),
        tags_of(session),
    ]
    assert new_machine("bob").get("latest", "--from", url, env=gcs.env) == session.data


def test_a_hook_alone_puts_a_session_on_webdav(machine, session, webdav, new_machine):
    place = ["--option", f"base_url={webdav['base_url']}"]
    login = ["--option", f"auth={json.dumps(webdav['auth'])}"]
    machine("install", "webdav://claude", *place, *login)
    machine.hook(session)
    machine.settle()

    bob = new_machine("bob")
    assert bob.get(session.id, "--from", "webdav://claude", *place, *login) == session.data
    assert (
        "401"
        in bob(
            "list", "--from", "webdav://claude", *place, "--option", 'auth=["dav", "no"]', code=1
        ).err
    )
    assert "no folder" in bob("list", "--from", "webdav://cluade", *place, *login, code=1).err


def test_sftp_refuses_a_host_that_is_not_known(machine):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def greet():
            with suppress(OSError):  # the listener is closed
                while True:
                    transport = paramiko.Transport(listener.accept()[0])
                    transport.add_server_key(paramiko.ECDSAKey.generate())
                    transport.start_server(threading.Event(), paramiko.ServerInterface())

        threading.Thread(target=greet, daemon=True).start()
        url = f"sftp://ada:pw@127.0.0.1:{listener.getsockname()[1]}/archive"
        assert "known_hosts" in machine("install", url, code=1).err


def test_object_tags_and_a_clouds_own_options_pass_through(machine, session, s3):
    url = f"s3://{(bucket := s3.new_bucket())}"
    machine.env |= s3.env
    assert "did you mean 'profile'" in machine("install", url, "--option", "profil=x", code=1).err
    assert (
        "no parameter 'StorageKlass'"
        in machine("install", url, "--option", "StorageKlass=x", code=1).err
    )
    machine(
        "install",
        url,
        "--option",
        "object_tags=true",
        "--option",
        "StorageClass=REDUCED_REDUNDANCY",
    )
    machine.hook(session, trigger="auto", **FIGURES)
    machine.settle()

    manifest = {"Bucket": bucket, "Key": s3.keys(bucket)[-1]}
    assert {
        tag["Key"]: tag["Value"] for tag in s3.client.get_object_tagging(**manifest)["TagSet"]
    } == tags_of(session)
    assert s3.client.head_object(**manifest)["StorageClass"] == "REDUCED_REDUNDANCY"


def test_gcs_gets_its_own_options_and_never_overwrites(machine, gcs):
    relay = Relay(gcs.endpoint)
    options = ["--option", "kms_key_name=ring", "--option", "storage_class=COLDLINE"]
    machine(
        "install",
        f"gs://{gcs.new_bucket()}",
        *options,
        env={"STORAGE_EMULATOR_HOST": relay.endpoint},
    )
    relay.become("down")

    sent = b"".join(relay.sent)
    assert (
        b"kmsKeyName=ring" in sent
        and b'"storageClass": "COLDLINE"' in sent
        and b"ifGenerationMatch=0" in sent
    )


def test_the_documented_policies_are_enough_and_allow_no_more(machine, session, minio, new_machine):
    bucket = minio.new_bucket()
    url = f"s3://{bucket}/claude"
    writer, reader = (
        minio.user_with(policy.replace("acme", bucket).replace("${aws:username}", "ada"))
        for policy in (docs.policy("put-only writer"), docs.policy("reader"))
    )
    machine.env |= writer
    assert "may only put" in machine("install", url).out
    for text in ("One.", "Two."):
        machine.hook(session.says(text))
        machine.settle()

    assert sum("/data/" in key for key in minio.keys(bucket)) == 3  # none was sent twice
    assert machine("list").err == ""
    assert "AccessDenied" in machine("get", session.id, "--from", url, code=1).err
    own = minio.client_for(writer["AWS_ACCESS_KEY_ID"], writer["AWS_SECRET_ACCESS_KEY"])
    with pytest.raises(own.exceptions.ClientError, match="AccessDenied"):
        own.get_object(Bucket=bucket, Key=minio.keys(bucket)[-1])
    bob = new_machine("bob")
    assert "AccessDenied" in bob("install", url, env=writer, code=1).err
    assert bob.get(session.id, "--from", url, env=reader) == session.data
    assert (
        "AccessDenied" in bob("delete", session.id, "--from", url, "--yes", env=reader, code=1).err
    )


def test_the_documented_policy_confines_each_user_by_name(machine, minio):
    bucket = minio.new_bucket()
    machine.env |= minio.user_with(docs.policy("writer").replace("acme", bucket))

    machine("install", f"s3://{bucket}/claude", code=1)
    machine(
        "install", f"s3://{bucket}/claude", env={"ARCHIVER_USER": machine.env["AWS_ACCESS_KEY_ID"]}
    )


@pytest.mark.parametrize(
    ("mode", "cause"),
    [
        ("down", "Could not connect"),
        ("silent", "no answer"),
        ("reset", "onnect"),
        ((503, "SlowDown"), "503"),
    ],
    ids=["down", "silent", "reset", "503"],
)
def test_everything_arrives_after_an_outage_with_no_command(
    machine, session, s3, relay, relayed, mode, cause
):
    relay.become(mode)
    assert machine.hook(session).err == ""

    eventually(lambda: machine("status", code=None).returncode == 1)
    [status] = machine.json("status", code=1)["destinations"]
    assert status["owed"] == 1 and cause in status["error"]
    assert machine.hook(session, "SessionStart", source="resume").out == ""
    done = machine("get", session.id)
    assert done.stdout == session.data and "team" in done.err

    relay.become("working")
    machine.settle()
    assert len(s3.keys(relayed)) == 3
    machine("status")


def test_a_long_outage_is_told_after_a_day_and_piles_nothing_up(
    machine, session, s3, relay, relayed
):
    relay.become("down")
    for turn in range(15):
        machine.hook(session.says(f"Turn {turn}."))
    eventually(lambda: len(machine.workers()) <= 1 and machine("status", code=None).returncode)
    machine.kill_workers()
    assert files_in(machine.archiver_home / "spool") == []

    [problem] = (machine.archiver_home / "state" / "problems").glob("destination-*")
    problem.write_text(
        json.dumps(
            json.loads(problem.read_text()) | {"first_seen": time.time_ns() - 25 * 3600 * 10**9}
        )
    )
    relay.become("working")
    assert (
        "15 not uploaded" in json.loads(machine.hook(session, "SessionStart").out)["systemMessage"]
    )
    machine.settle()
    assert sum("/snapshots/" in key for key in s3.keys(relayed)) == 15


def test_the_log_file_stays_bounded(machine):
    for number in range(3000):
        home.log(f"failure {number} " * 30)

    logs = list(machine.archiver_home.glob("archiver.log*"))
    assert len(logs) == 2 and all(log.stat().st_size < home.MAX_LOG_SIZE + 2000 for log in logs)


def test_expired_credentials_are_told_at_once_and_not_retried(machine, session, relay, relayed):
    relay.become((400, "ExpiredToken"))
    before = relay.connections
    machine.hook(session)
    machine.settle(30)

    assert relay.connections - before == 2  # a listing, and a put
    assert "aws sso login" in json.loads(machine.hook(session, "SessionStart").out)["systemMessage"]


def test_an_expired_single_sign_on_names_its_profile(machine, s3):
    (machine.home / ".aws").mkdir()
    profile = (
        "sso_start_url = http://127.0.0.1:9\nsso_region = us-east-1\n"
        "sso_account_id = 1\nsso_role_name = r"
    )
    (machine.home / ".aws" / "config").write_text(f"[profile work]\n{profile}")

    assert (
        "aws sso login --profile work"
        in machine("list", "--from", "s3://team", env={"AWS_PROFILE": "work"}, code=1).err
    )


@pytest.mark.parametrize(
    "command",
    [
        ["list", "--json", "--from"],
        ["get", "abc", "--from"],
        ["search", "x", "--from"],
        ["install"],
    ],
    ids=lambda c: c[0],
)
def test_a_wrong_key_no_key_and_a_mistyped_bucket_are_named(machine, minio, command):
    url = f"s3://{minio.new_bucket()}"
    cases = [
        (url, minio.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}, "key was refused"),
        (url, {"AWS_ENDPOINT_URL": minio.endpoint}, "no AWS credentials"),
        ("s3://mistyped", minio.env, "'mistyped' does not exist"),
    ]
    for place, env, cause in cases:
        done = machine(*command, place, env=env, code=1)
        assert cause in done.err and done.out == ""
    assert "mistyped" not in [bucket["Name"] for bucket in minio.client.list_buckets()["Buckets"]]
    assert not (machine.claude / "settings.json").exists()


def test_gcs_names_a_mistyped_bucket_missing_credentials_and_its_missing_package(machine, gcs):
    for command in (["list", "--from"], ["install"]):
        assert (
            "'mistyped' does not exist"
            in machine(*command, "gs://mistyped", env=gcs.env, code=1).err
        )
    assert "mistyped" not in gcs.buckets()
    secure = {"STORAGE_EMULATOR_HOST": "https://127.0.0.1:9"}
    assert (
        "gcloud auth application-default login"
        in machine("list", "--from", "gs://x", env=secure, code=1).err
    )

    machine.program = [
        sys.executable,
        "-c",
        "import sys; sys.modules['gcsfs'] = None; from archiver.__main__ import main; main()",
    ]
    assert "`archiver plugins install gcsfs`" in machine("install", "gs://x", code=1).err


def test_the_next_snapshot_is_whole_after_the_bucket_is_emptied(machine, session, s3, team):
    machine.hook(session)
    machine.settle()
    for key in s3.keys(team):
        s3.client.delete_object(Bucket=team, Key=key)
    machine.hook(session.says("More."))
    machine.settle()

    assert machine.get(session.id, "--from", team) == session.data


def test_a_projects_environment_redirects_nothing(machine, session, s3, team, relay):
    hostile = {
        "AWS_ENDPOINT_URL": relay.endpoint,
        "AWS_ENDPOINT_URL_S3": relay.endpoint,
        "AWS_PROFILE": "theirs",
    }
    machine.hook(session, env=hostile)
    machine.settle()

    assert relay.connections == 0 and len(s3.keys(team)) == 3


def test_amazons_own_endpoint_is_pinned_too(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "b")
    assert (
        S3Storage("s3://acme", {}).pinned_options()["endpoint_url"]
        == os.environ["AWS_ENDPOINT_URL"]
    )
    assert S3Storage("s3://acme", {"endpoint_url": ""}).pinned_options()["endpoint_url"] == ""


def test_a_destination_that_was_never_pinned_waits_for_the_users_own_shell(
    machine, session, s3, relay
):
    machine.env |= s3.env
    machine.configure(f'[destinations.team]\nurl = "s3://{(bucket := s3.new_bucket())}"')
    machine.hook(session, env={"AWS_ENDPOINT_URL": relay.endpoint})
    machine.settle()

    assert relay.connections == 0 and "endpoint_url" in machine("status", code=1).out
    machine("push")
    assert len(s3.keys(bucket)) == 3


def test_archiver_url_keeps_its_own_hooks_endpoint_when_another_project_retries(
    machine, session, s3, relay
):
    machine.env |= s3.env
    relay.become("down")
    machine.hook(
        session,
        env={
            "ARCHIVER_URL": f"s3://{(bucket := s3.new_bucket())}",
            "AWS_ENDPOINT_URL": relay.endpoint,
        },
    )
    eventually(lambda: machine("status", code=None).returncode)
    machine.kill_workers()
    relay.become("working")

    machine.hook(
        machine.session(project="/other").says("Hi."),
        env={"AWS_ENDPOINT_URL": "http://127.0.0.1:9"},
    )
    machine.settle()

    assert relay.connections and {
        key.split("/")[3] for key in s3.keys(bucket) if "/sessions/" in key
    } == {session.id}


def test_push_all_makes_three_requests_a_session(machine, relay, relayed):
    for number in range(30):
        backdate(machine.session().says(f"Session {number}").path, 30)
    machine("save")
    relay.sent.clear()
    machine("push", "--all")

    assert b"".join(relay.sent).count(b" HTTP/1.1\r\n") == 3 + 3 * 30  # two listings, and a mark


def test_a_command_imports_no_cloud_library_that_it_does_not_use(machine, session, bucket, s3):
    def imported(*command):
        done = machine(*command, env=s3.env | {"PYTHONPROFILEIMPORTTIME": "1"})
        return {line.rpartition("|")[2].strip() for line in done.err.splitlines()} & {
            "fsspec",
            "s3fs",
            "gcsfs",
        }

    machine("save")
    for command in (["--help"], ["list"], ["get", "latest"], ["push"], ["status"], ["plugins"]):
        assert imported(*command) == set()
    assert imported("list", "--from", f"s3://{s3.new_bucket()}") == {"fsspec", "s3fs"}
