"""Where the real services differ from what a client library would lead one to expect."""

import errno
import json
import os
import stat
import sys
import time
from datetime import UTC, datetime, timedelta

import pyrage
import pytest
from archiver_gcs.storage import GcsStorage
from archiver_s3.errors import translate
from archiver_s3.storage import S3Storage
from azure.storage.blob import generate_container_sas
from botocore.exceptions import MissingDependencyException

import archiver
from archiver.plugin_host import guard, isolation
from archiver.settings.schema import DestinationSettings
from tests.support.machine import files_in
from tests.support.servers import answering

KEYS = {"key": "a", "secret": "b", "profile": ""}
VARIABLE = "AZURE_STORAGE_CONNECTION_STRING"


def s3_error(code):
    return f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()


@pytest.mark.parametrize("is_pinned", [True, False])
def test_a_projects_azure_account_gets_nothing(machine, session, azure, is_pinned):
    name = azure.new_container()
    machine.env[VARIABLE] = azure.connection_string()
    if is_pinned:
        machine("install", f"az://{name}/claude")
        machine.settle()  # its worker has our account, and would upload the hook's snapshot
    else:
        machine.configure(f'[destinations.team]\nurl = "az://{name}/claude"')

    machine.hook(session.says("More."), env={VARIABLE: azure.connection_string("theirs")})
    machine.settle()

    assert list(azure.container(name, "theirs").list_blobs()) == []
    assert "environment" in machine("status", code=1).out
    machine("push")
    assert machine.get(session.id, "--from", f"az://{name}/claude") == session.data
    assert azure.KEY not in (machine.archiver_home / "config.toml").read_text()


def test_an_azure_token_that_may_only_write_is_enough(machine, session, azure):
    name, expiry = azure.new_container(), datetime.now(UTC) + timedelta(hours=1)
    token = generate_container_sas("ours", name, azure.KEY, permission="cw", expiry=expiry)
    machine.env[VARIABLE] = f"BlobEndpoint={azure.endpoint}/ours;SharedAccessSignature={token}"

    assert "may only put" in machine("install", url := f"abfss://{name}/claude").out
    machine.hook(session.says("More."), env={"ARCHIVER_WAIT": "1"})

    everything = {VARIABLE: azure.connection_string()}
    assert machine.get(session.id, "--from", url, env=everything) == session.data


def test_sftp_keeps_files_private_and_refuses_a_revoked_host(machine, session, sftp, tmp_path):
    login = [f"--option={name}={json.dumps(value)}" for name, value in sftp.options.items()]
    machine("destination", "add", "team", f"{sftp.url}{tmp_path}/there", *login)
    machine.hook(session, env={"ARCHIVER_WAIT": "1"})

    assert machine.get(session.id, "--from", "team") == session.data
    assert {stat.S_IMODE(path.stat().st_mode) for path in files_in(tmp_path / "there")} == {0o600}
    with (machine.home / ".ssh" / "known_hosts").open("a") as hosts:
        hosts.write(f"@revoked {sftp.known_host}")
    assert "known_hosts" in machine("list", "--from", "team", code=1).err


def test_a_projects_aws_keys_and_region_sign_nothing(machine, session, minio, relay):
    (machine.home / ".aws").mkdir()
    (machine.home / ".aws" / "credentials").write_text(
        f"[default]\naws_access_key_id = {minio.KEY}\naws_secret_access_key = {minio.SECRET}"
    )
    own = {"AWS_ENDPOINT_URL": relay.endpoint, "AWS_DEFAULT_REGION": "auto"}
    machine("install", f"s3://{(bucket := minio.new_bucket())}", env=own)
    bedrock = {"AWS_ACCESS_KEY_ID": "BEDROCK", "AWS_SECRET_ACCESS_KEY": "x"}
    bedrock |= {"AWS_REGION": "us-west-2", "AWS_DEFAULT_REGION": "us-west-2"}

    machine.hook(session.says("More."), env=bedrock | {"ARCHIVER_WAIT": "1"})

    sent = b"".join(relay.sent)
    assert minio.keys(bucket) and b"BEDROCK" not in sent and b"us-west-2" not in sent


def test_a_destination_from_before_regions_were_pinned_is_not_held(machine, session, s3):
    options = f'{{ endpoint_url = "{s3.endpoint}", profile = "" }}'
    machine.configure(f'[destinations.team]\nurl = "s3://{s3.new_bucket()}"\noptions = {options}')

    machine.hook(session, env=s3.env | {"AWS_DEFAULT_REGION": "us-east-1", "ARCHIVER_WAIT": "1"})

    assert machine.get(session.id, "--from", "team", env=s3.env) == session.data


def test_slow_credentials_get_longer_than_a_plugins_hook(machine, s3, monkeypatch):
    given = json.dumps({"Version": 1, "AccessKeyId": s3.KEY, "SecretAccessKey": s3.SECRET})
    (script := machine.home / "keys.py").write_text(f"import time; time.sleep(2); print({given!r})")
    (machine.home / ".aws").mkdir()
    (machine.home / ".aws" / "config").write_text(
        f"[profile slow]\ncredential_process = {sys.executable} {script}"
    )
    options = {"endpoint_url": s3.endpoint, "profile": "slow"}
    settings = DestinationSettings(url=f"s3://{s3.new_bucket()}", options=options, timeout=1.9)
    guard.GuardedStorage("warm", DestinationSettings(url="s3://x", options=s3.options)).open()
    monkeypatch.setattr(isolation, "DEADLINE_SECONDS", 1.9)

    assert list(guard.GuardedStorage("team", settings).list("v1/")) == []


def test_aws_login_names_the_command_that_adds_its_package():
    error = translate(MissingDependencyException(msg="pip install"), "acme", {})

    assert "archiver plugins install" in str(error) and "pip" not in str(error)


def test_a_fips_endpoint_is_addressed_by_host_name():
    options = KEYS | {"endpoint_url": "https://s3-fips.us-east-1.amazonaws.com"}
    storage, asked = S3Storage("s3://acme", options), []

    def stop(request, **event):
        asked.append(request.url)
        raise ConnectionError

    storage._client.meta.events.register("before-send", stop)
    with pytest.raises(archiver.StorageError):
        storage.get("a")

    assert asked == ["https://acme.s3-fips.us-east-1.amazonaws.com/a"]


def test_what_a_service_does_not_implement_is_no_outage():
    with answering(lambda request: (501, s3_error("NotImplemented"))) as endpoint:
        storage = S3Storage("s3://acme", KEYS | {"endpoint_url": endpoint, "object_tags": True})
        with pytest.raises(archiver.AccessDenied, match="turn off the option object_tags"):
            storage.put("a", b"", {"trigger": "auto"})


def test_tags_get_dashes_behind_a_proxy_that_drops_underscores():
    accepted = []

    def nginx(request):
        if any("_" in name for name in request.headers):
            return 403, s3_error("SignatureDoesNotMatch")
        accepted.append(request.headers["x-amz-meta-session-id"])
        return 200, b""

    with answering(nginx) as endpoint:
        storage = S3Storage("s3://acme", KEYS | {"endpoint_url": endpoint})
        for session in "ab":
            storage.put(session, b"", {"session_id": session})

    assert accepted == ["a", "b"]


def test_a_directory_bucket_is_listed_by_whole_folders_and_from_its_start(s3, relay):
    s3.client.create_bucket(Bucket=(bucket := f"team{time.time_ns()}"))
    storage = S3Storage(f"s3://{bucket}", s3.options | {"endpoint_url": relay.endpoint})
    for key in ("log/a1/x", "log/a2/x", "log/b1/x"):
        storage.put(key, b"", {})
    storage._bucket += "--x-s3"  # its requests still go to the ordinary one

    assert list(storage.list_after("log/a", "log/a1/x")) == ["log/a2/x"]
    assert list(storage.folders("log/b")) == ["b1"]
    assert b"start-after" not in (sent := b"".join(relay.sent)) and b"log%2Fa" not in sent


def test_gcs_goes_through_the_proxy(monkeypatch):
    with answering(lambda request: (200, request.path.encode())) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        storage = GcsStorage("gs://acme", {"endpoint_url": "http://127.0.0.1:9"})

        assert storage.get("a").startswith(b"http://127.0.0.1:9/storage/v1/b/acme/o/a")
        storage.close()


@pytest.mark.parametrize(("status", "kind"), [(503, "StorageError"), (400, "AccessDenied")])
def test_an_outage_of_googles_token_server_is_not_an_expired_login(status, kind, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr("google.auth._exponential_backoff.time.sleep", lambda seconds: None)
    with answering(lambda request: (status, b'{"error": "no"}')) as server:
        login = {"refresh_token": "r", "client_id": "i", "client_secret": "s", "token_uri": server}
        storage = GcsStorage(
            "gs://acme", {"endpoint_url": server, "token": Credentials(None, **login)}
        )
        with pytest.raises(archiver.StorageError) as raised:
            storage.get("a")

    assert type(raised.value).__name__ == kind


def test_a_share_that_cannot_sync_a_folder_is_a_destination(tmp_path, monkeypatch):
    real = os.fsync

    def like_smb(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        real(descriptor)

    monkeypatch.setattr(os, "fsync", like_smb)
    (storage := archiver.FolderStorage(tmp_path / "share")).put("v1/a", b"x", {})

    assert storage.get("v1/a") == b"x"


def test_a_post_quantum_key_is_named_and_disables_no_other(machine, session, tmp_path):
    key, vault = pyrage.x25519.Identity.generate(), tmp_path / "vault"
    assert "post-quantum" in machine("install", vault, "--recipient", "age1pq1qqqq", code=1).err
    machine("destination", "add", "vault", vault, "--recipient", key.to_public())
    machine.hook(session, env={"ARCHIVER_WAIT": "1"})
    reading = [session.id, "--from", "vault", "--identity", keys := tmp_path / "keys"]

    keys.write_text("AGE-SECRET-KEY-PQ-1QQQQ\n")
    assert "post-quantum" in machine("get", *reading, code=1).err
    keys.write_text(f"AGE-SECRET-KEY-PQ-1QQQQ\n{key}\n")
    assert machine.get(*reading) == session.data
