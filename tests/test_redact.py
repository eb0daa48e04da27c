"""`redact` leaves the secret in no object, in no version of one, and in no cache."""

import json
import os
import pty
import subprocess
from itertools import count

import pytest
import zstandard

import archiver
from archiver.format.archive import Archive
from archiver.transfer.masking import fingerprints
from archiver.upkeep.redact import Redaction
from tests.support import docs
from tests.support.machine import eventually, everything_in, files_in, manifests_in
from tests.support.world import Crash
from tests.test_masking import TOKEN
from tests.test_what_is_claimed import new_key

SECRET = "zebra4quilt"
TYPED = f"{SECRET}\n".encode()


@pytest.fixture
def leaked(machine):
    """A session with a secret that no rule knows, in its title, its rows and a sidecar."""
    session = machine.session().says(f"Say {SECRET} at the door").replies("I will.")
    session.tool_result("out.txt", f"<{SECRET}>".encode())
    return session


def send(machine, session, times=2):
    for number in range(times):
        machine.hook(session.says(f"Turn {number}."))
        machine.settle()


def masked(session):
    return session.data.replace(SECRET.encode(), b"*" * len(SECRET))


def test_it_shows_asks_rewrites_and_keeps_the_secret_out(machine, session, leaked, bucket):
    send(machine, leaked), send(machine, session)
    assert machine.json("search", SECRET) and machine.json("search", SECRET, "--from", "team")
    machine.hook(leaked, "SessionStart", source="compact")
    others = [path for path in files_in(bucket) if session.id in str(path)]

    asked = machine("redact", stdin=TYPED, code=1, start_new_session=True)
    assert leaked.id in asked.out and session.id not in asked.out and "--yes" in asked.err
    assert SECRET not in asked.out and SECRET in everything_in(bucket)
    assert "team: redacted 1 session" in machine("redact", "--yes", stdin=TYPED).out

    assert SECRET not in everything_in(bucket) and all(path.exists() for path in others)
    outside_the_store = set(files_in(machine.archiver_home)) - set(files_in(machine.store))
    assert not any(SECRET.encode() in path.read_bytes() for path in outside_the_store)
    assert machine.get(leaked.id, "--from", "team") == masked(leaked)
    assert machine.get(leaked.id) == leaked.data
    assert "No manifest names" not in machine("verify").out
    send(machine, leaked), send(machine, session.says(SECRET))
    assert machine("push", "--all").err == "" and SECRET not in everything_in(bucket)


@pytest.mark.parametrize("typed", [SECRET, f"\ufeff {SECRET} \r\n", f"other-secret\n{SECRET}\n\n"])
def test_the_secret_is_read_as_people_save_it(machine, leaked, bucket, typed):
    send(machine, leaked, 1)
    machine("redact", "--yes", stdin=typed.encode())

    assert SECRET not in everything_in(bucket)


def test_it_takes_no_argument_and_nothing_too_short(machine, bucket):
    assert SECRET not in machine("redact", SECRET, code=2).err
    assert "fewer than 6" in machine("redact", "--yes", stdin=b"the", code=1).err
    assert "UTF-8" in machine("redact", "--yes", stdin=SECRET.encode("utf-16"), code=1).err


def test_the_prompt_does_not_show_the_secret(machine, leaked, bucket):
    send(machine, leaked, 1)
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    shown = bytearray()

    def has_shown(text):
        with open(ours, "rb", closefd=False, buffering=0) as terminal:
            shown.extend(terminal.read() or b"")
        return text in shown

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [*machine.program, "redact"]
    with subprocess.Popen(command, env=machine.env, start_new_session=True, **streams) as process:
        for prompt, answer in ((b"The secret", TYPED), (b"[y/N]", b"y\n")):
            eventually(lambda prompt=prompt: has_shown(prompt))
            os.write(ours, answer)

    assert process.returncode == 0 and has_shown(b"redacted 1") and SECRET.encode() not in shown


def test_an_admins_redaction_reaches_other_readers_and_is_not_undone(
    machine, session, leaked, bucket, new_machine
):
    send(machine, leaked), send(machine, session.says("A xylophone."))
    admin, bob = new_machine("admin"), new_machine("bob")
    assert bob.json("search", SECRET, "--from", bucket)

    admin("redact", "--from", bucket, "--yes", stdin=TYPED)
    admin("delete", session.id, "--from", bucket, "--yes")

    assert bob.json("search", "door", "--from", bucket, "--session", leaked.id)
    index = b"".join(path.read_bytes() for path in files_in(bob.archiver_home))
    assert SECRET.encode() not in index and b"xylophone" not in index
    assert bob.json("search", SECRET, "--from", bucket) == []
    send(machine, leaked.says(f"Again {SECRET}"))
    machine("push", "--all")
    assert SECRET not in everything_in(bucket)
    admin("delete", leaked.id, "--from", bucket, "--yes")
    assert not any(leaked.id in path.name for path in files_in(bucket))


@pytest.mark.parametrize("reader", ["", "write_only = true\n"])
def test_push_all_does_not_say_sent_while_the_old_text_is_there(machine, leaked, bucket, reader):
    config = machine.archiver_home / "config.toml"
    config.write_text(config.read_text() + reader)
    send(machine, leaked)
    config.write_text(config.read_text() + 'mask_patterns = ["zebra[0-9][a-z]+"]\n')

    for _ in range(2):
        done = machine("push", "--all")
        assert "sent" not in done.out and "archiver redact --from team" in done.err

    machine("redact", "--yes")
    assert SECRET not in everything_in(bucket) and machine("push", "--all").err == ""


def test_with_no_secret_it_applies_todays_rules(machine, session, bucket, new_machine):
    config = machine.archiver_home / "config.toml"
    config.write_text(config.read_text() + "mask_secrets = false\n")
    send(machine, session.says(f"Use {TOKEN}"))
    admin = new_machine("admin")

    assert "redacted 1" in admin("redact", "--from", bucket, "--yes").out
    assert "redacted 0" in admin("redact", "--from", bucket, "--yes").out

    assert TOKEN not in everything_in(bucket) and manifests_in(bucket)[-1]["masked"] == 1


def test_the_local_store_is_redacted_only_by_name(machine, leaked):
    machine.hook(leaked)
    assert "no destination" in machine("redact", "--yes", stdin=TYPED, code=1).err

    machine("redact", "--from", "local", "--yes", stdin=TYPED)

    assert SECRET not in everything_in(machine.archiver_home)
    assert machine.get(leaked.id) == masked(leaked)
    assert "Saved 0" in machine("save").out


def test_a_segment_that_no_manifest_names_is_reported_and_redacted(machine, leaked, bucket):
    send(machine, leaked, 1)
    for path in [*bucket.rglob("*.json"), *files_in(bucket / "v1" / "ada" / "log")]:
        path.unlink()
    assert machine("verify").out.count("No manifest names segment") == 2

    machine("redact", "--yes", stdin=TYPED)

    assert files_in(bucket) == []


def test_a_crash_at_any_call_loses_no_snapshot(machine, leaked, bucket, monkeypatch, tmp_path):
    send(machine, leaked)
    original = {path: path.read_bytes() for path in files_in(bucket)}
    secrets, calls = fingerprints.of_values([SECRET.encode()]), [0]

    def crashing(real):
        def call(*arguments):
            calls[0] -= 1
            if calls[0] == 0:
                raise Crash
            return real(*arguments)

        return call

    for name in ("put", "delete"):
        monkeypatch.setattr(
            archiver.FolderStorage, name, crashing(getattr(archiver.FolderStorage, name))
        )
    reader = archiver.Reader([Archive("x", archiver.FolderStorage(bucket))], str)
    for crash_at in count(1):
        for path in set(files_in(bucket)) - original.keys():
            path.unlink()
        for path, data in original.items():
            path.write_bytes(data)
        calls[0] = crash_at
        try:
            Redaction(reader.archives[0], secrets, None).apply()
            break
        except Crash:
            snapshots = [reader.read(snapshot.ref) for snapshot in reader.snapshots()]
        assert len(snapshots) == 2 and snapshots[0] in (leaked.data, masked(leaked))
        Redaction(reader.archives[0], secrets, None).apply()
        assert SECRET not in everything_in(bucket) and reader.read("latest") == masked(leaked)
        assert any(path.name.endswith("~rewritten") for path in files_in(bucket))
    assert crash_at > 6


def test_versions_that_may_not_be_listed_are_a_fault(machine, leaked, bucket):
    class Secretive(archiver.FolderStorage):
        def old_versions(self, prefix):
            raise archiver.AccessDenied("no")

    send(machine, leaked)
    secrets = fingerprints.of_values([SECRET.encode()])
    redaction = Redaction(Archive("x", Secretive(bucket)), secrets, None)

    assert redaction.apply() == 1 and redaction.faults == ["old versions may still hold it: no"]


def test_an_encrypted_archive_needs_the_key_and_stays_encrypted(machine, leaked, tmp_path):
    vault, key = tmp_path / "vault", tmp_path / "key"
    machine("destination", "add", "vault", vault, "--recipient", new_key(key))
    send(machine, leaked)

    assert "not checked" in machine("redact", "--yes", stdin=TYPED, code=1).err
    machine("redact", "--yes", "--identity", key, stdin=TYPED)

    assert machine.get(leaked.id, "--from", "vault", "--identity", key) == masked(leaked)
    assert all(path.suffix == ".age" for path in vault.glob("v1/*/sessions/*/*/*"))
    assert "No manifest" not in machine("verify", "--identity", key).out


class TestVersionedBucket:
    @pytest.fixture
    def url(self, machine, minio):
        self.bucket = minio.new_bucket()
        enabled = {"Status": "Enabled"}
        minio.client.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration=enabled)
        machine.env |= minio.env
        machine("destination", "add", "team", url := f"s3://{self.bucket}/claude")
        return url

    def holders(self, minio):
        found = []
        for version in minio.client.list_object_versions(Bucket=self.bucket)["Versions"]:
            key = version["Key"]
            reply = minio.client.get_object(
                Bucket=self.bucket, Key=key, VersionId=version["VersionId"]
            )
            data = reply["Body"].read()
            if SECRET.encode() in (zstandard.decompress(data) if key.endswith(".zst") else data):
                found.append(key)
        return found

    def test_no_version_holds_it_not_even_of_a_deleted_session(self, machine, leaked, minio, url):
        send(machine, leaked), send(machine, gone := machine.session().says(SECRET))
        deleted = machine("delete", gone.id, "--from", "team", stdin=b"y\n")
        assert "keeps the data as old versions" in deleted.err and "for good" not in deleted.err
        assert any(gone.id in key for key in self.holders(minio))

        assert "redacted 2 sessions" in machine("redact", "--yes", stdin=TYPED).out

        assert self.holders(minio) == []
        assert machine.get(leaked.id, "--from", "team") == masked(leaked)

    @pytest.mark.parametrize("lacking", ["s3:DeleteObjectVersion", None])
    def test_the_documented_policy_is_enough_and_less_is_exit_1(
        self, machine, leaked, minio, url, new_machine, lacking
    ):
        send(machine, leaked)
        [text] = [block for block in docs.blocks("secrets.md", "json") if "Statement" in block]
        policy = json.loads(text.replace("acme", self.bucket))
        for statement in list(policy["Statement"]):
            if lacking in statement["Action"]:
                denial = {"Effect": "Deny", "Action": [lacking], "Resource": statement["Resource"]}
                policy["Statement"].append(denial)
        admin, env = new_machine("admin"), minio.user_with(json.dumps(policy))

        done = admin(
            "redact", "--from", url, "--yes", stdin=TYPED, env=env, code=int(bool(lacking))
        )

        assert ("AccessDenied" in done.err) == bool(self.holders(minio)) == bool(lacking)
        assert admin.get(leaked.id, "--from", url, env=env) == masked(leaked)
        admin("redact", "--from", url, "--yes", stdin=TYPED, env=minio.env)
        assert self.holders(minio) == []


def test_it_works_on_gcs_and_says_nothing_of_versions_where_there_are_none(machine, leaked, gcs):
    machine.env |= gcs.env
    machine("destination", "add", "team", f"gs://{gcs.new_bucket()}")
    send(machine, leaked)

    machine("redact", "--yes", stdin=TYPED)

    assert machine.get(leaked.id, "--from", "team") == masked(leaked)
    assert "versions" not in machine("delete", leaked.id, "--from", "team", "--yes").err
