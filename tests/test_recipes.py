"""The team page's recipes, as they are printed, on MinIO with the documented policies."""

import json
import subprocess
import uuid

import pyrage
import pytest

from tests.support import docs
from tests.support.servers import program

SECRET = "ghp_" + "a1B2c3" * 6


class Team:
    """A versioned bucket, with an administrator and Ada, whose login is not her IAM name."""

    def __init__(self, minio, new_machine):
        self.minio, self.new_machine = minio, new_machine
        self.bucket, self.ada = minio.new_bucket(), f"ada-{uuid.uuid4().hex[:6]}"
        self.url = f"s3://{self.bucket}/claude"
        minio.client.put_bucket_versioning(
            Bucket=self.bucket, VersioningConfiguration={"Status": "Enabled"}
        )
        self._adas_keys = minio.user_with(self.real(docs.policy("writer")), self.ada)
        self.admin = new_machine("lead")
        self.admin.env |= minio.user_with(self.real(docs.policy("administrator")))

    def real(self, text):
        return text.replace("acme", self.bucket).replace("--user ada", f"--user {self.ada}")

    def laptop(self):
        machine = self.new_machine("ubuntu")
        machine.env |= self._adas_keys
        return machine

    def run(self, machine, recipe, step=0):
        return machine.shell(self.real(docs.section("teams.md", recipe)[step]))

    def works(self, laptop, text="Fix the cart."):
        session = laptop.session().says(text).replies("Fixed.")
        laptop.hook(session, "SessionEnd", env={"ARCHIVER_WAIT": "1"})
        return session

    def versions(self):
        found = self.minio.client.list_object_versions(Bucket=self.bucket).get("Versions", [])
        return {(each["Key"], each["VersionId"]) for each in found}

    def content(self, key, version):
        reply = self.minio.client.get_object(Bucket=self.bucket, Key=key, VersionId=version)
        return reply["Body"].read()


@pytest.fixture
def team(minio, new_machine):
    return Team(minio, new_machine)


def test_someone_joins(team):
    laptop = team.laptop()
    assert "--user NAME" in laptop("install", team.url, code=1).err
    team.run(laptop, "Someone joins")
    assert team.run(team.admin, "Someone joins", 1).split()[-3:] == [team.ada, "1", "never"]

    session = team.works(laptop)

    [member] = team.admin.json("members", "--from", team.url)
    assert member["last_upload"] == team.admin.json("list", "--from", team.url)[0]["created"]
    assert [hit["session_id"] for hit in team.laptop().json(
        "search", "cart", "--from", team.url, env={"ARCHIVER_USER": team.ada}
    )] == [session.id]  # fmt: skip


def test_a_read_only_member_adds_the_destination(team, machine, session):
    team.run(laptop := team.laptop(), "Someone joins")
    theirs = team.works(laptop)
    machine.env |= team.minio.user_with(team.real(docs.policy("reader")))

    assert "destination add" in machine("install", team.url, code=1).err
    assert "may only read" in machine("destination", "add", "team", team.url).out
    machine.hook(session, env={"ARCHIVER_WAIT": "1"})
    machine("push", "--all")

    assert machine.get(theirs.id) == theirs.data and machine.json("status")["ok"]


def test_someone_leaves(team):
    team.run(laptop := team.laptop(), "Someone joins")
    session = team.works(laptop)

    team.run(team.admin, "Someone leaves")

    assert team.admin.get(session.id, "--from", f"s3://{team.bucket}/leavers") == session.data
    assert team.admin.json("list", "--from", team.url) == []


def test_a_laptop_dies(team):
    team.run(old := team.laptop(), "Someone joins")
    sessions = [team.works(old, f"Task {number}.") for number in range(3)]
    new = team.laptop()

    assert "Restored 3 sessions" in team.run(new, "laptop dies")

    for session in sessions:
        assert (new.claude / session.path.relative_to(old.claude)).read_bytes() == session.data
        assert new.get(session.id, "--from", "local") == session.data
    before = team.versions()
    assert "3 already here" in new("restore", "--all").out
    assert "held back" not in new("status").out and team.versions() == before


def test_a_key_rotates(team):
    keygen, admin, laptop = program("age-keygen"), team.admin, team.laptop()
    subprocess.run([keygen, "-o", admin.project / "old-key.txt"], check=True, capture_output=True)
    old = pyrage.x25519.Identity.from_str((admin.project / "old-key.txt").read_text().split()[-1])
    laptop("install", team.url, "--user", team.ada, "--recipient", old.to_public())
    kept, deleted = team.works(laptop), team.works(laptop, "A mistake.")
    for turn in range(2):
        laptop.hook(kept.says(f"Turn {turn}."), "Stop", env={"ARCHIVER_WAIT": "1"})
    admin("delete", deleted.id, "--from", team.url, "--yes")

    new = team.run(admin, "key rotates").strip()
    laptop.env |= {"NEW": new, "OLD": str(old.to_public())}
    laptop.shell(
        team.real(docs.section("teams.md", "key rotates")[1]).replace("team ", f"{team.bucket} ", 1)
    )
    later = team.works(laptop, "After the change.")
    admin.env["NEW"] = new
    assert "Nothing is left" in team.run(admin, "key rotates", 2)

    reading = ["--from", team.url, "--identity", "new-key.txt"]
    assert [admin.get(each.id, *reading) for each in (kept, later)] == [kept.data, later.data]
    for key, version in team.versions():
        if data := team.content(key, version):
            with pytest.raises(pyrage.DecryptError):
                pyrage.decrypt(data, [old])
    laptop.hook(kept.says("Still going."), env={"ARCHIVER_WAIT": "1"})
    assert admin.get(kept.id, *reading) == kept.data


@pytest.mark.parametrize("cloud", ["gs", "s3"])
def test_a_bucket_moves(team, gcs, cloud):
    team.run(laptop := team.laptop(), "Someone joins")
    session = team.works(laptop, f"Use {SECRET}.")
    target = f"gs://{gcs.new_bucket()}" if cloud == "gs" else f"s3://{team.bucket}/moved"
    admin, recipe = team.admin, docs.section("teams.md", "bucket moves")[0]
    admin.env |= gcs.env

    assert "all whole" in admin.shell(
        team.real(recipe.replace("gs://acme", "TO")).replace("TO", target)
    )

    places = [["--from", url] for url in (team.url, f"{target}/claude")]
    for command in (["list", "--json"], ["members", "--json"], ["get", session.id]):
        before, after = (admin(*command, *place) for place in places)
        assert before.out == after.out
    assert "with 2 secrets masked" in after.err


def test_retention_in_a_versioned_bucket(team):
    rules, prune = docs.section("teams.md", "Retention")
    client = team.minio.client

    client.put_bucket_lifecycle_configuration(
        Bucket=team.bucket, LifecycleConfiguration=json.loads(rules)
    )

    expiry, markers = client.get_bucket_lifecycle_configuration(Bucket=team.bucket)["Rules"]
    assert expiry["Expiration"]["Days"] == 97 and expiry["NoncurrentVersionExpiration"]
    assert markers["Expiration"]["ExpiredObjectDeleteMarker"]
    assert "nothing to prune" in team.admin.shell(team.real(prune))
