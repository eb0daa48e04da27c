"""What differs between Linux, macOS and Windows. These tests run on each."""

import errno
import json
import os
import subprocess
import sys
import threading

import pytest

import archiver
from archiver.settings import projects
from archiver.settings.environment import normal_url
from archiver.system import disk, native
from tests.support.machine import IS_WINDOWS, eventually, files_in, sessions_in

EVERY_BYTE = b"\r\n \n \r \x1a after the end \x00\xff\n" + bytes(range(256))
windows_only = pytest.mark.windows


def test_line_ends_and_control_bytes_come_back_exactly(machine, session, bucket, new_machine):
    session.append(EVERY_BYTE).tool_result("out.bin", EVERY_BYTE)
    machine.hook(session, trigger="auto")
    machine("push")
    bob = new_machine("bob")

    machine("get", session.id, "-o", "out.jsonl")
    bob("restore", session.id, "--from", bucket)

    assert (machine.project / "out.jsonl").read_bytes() == session.data
    assert machine.get(session.id) == bob.get(session.id, "--from", bucket) == session.data
    assert [path.read_bytes() for path in bob.claude.rglob("out.bin")] == [EVERY_BYTE]


def test_a_worker_pushes_to_s3_after_its_hook_has_gone(machine, session, s3, new_machine):
    machine.env |= s3.env
    machine("install", url := f"s3://{(name := s3.new_bucket())}/claude")
    machine.hook(session.append(EVERY_BYTE))

    eventually(lambda: any("/log/" in key for key in s3.keys(name)), 120)
    assert new_machine("bob").get(session.id, "--from", url, env=s3.env) == session.data


def test_the_client_can_replace_its_file_just_after_an_automatic_compaction(machine, session):
    original = session.data
    (new := session.path.with_suffix(".new")).write_bytes(b"{}\n")
    machine.hook(session, trigger="auto")

    os.replace(new, session.path)

    assert machine.get(session.id) == original


def test_a_file_that_is_being_read_can_be_renamed_and_removed(session):
    original = session.data
    with open(disk.open_regular(str(session.path)), "rb") as file:
        session.path.rename(session.path.with_suffix(".old")).unlink()
        assert file.read() == original


def test_a_lock_excludes_others_and_leaves_its_file_readable(tmp_path):
    (path := tmp_path / "ticket").write_bytes(b"content")
    order = []

    def wait_for_it():
        with disk.Lock(str(path)):
            order.append("second")

    with disk.Lock(str(path)):
        (waiter := threading.Thread(target=wait_for_it)).start()
        with disk.Lock(str(path), shared=True, wait=False) as is_held:
            assert not is_held and disk.read_file(str(path), 99) == b"content"
        order.append("first")
    waiter.join()
    with (
        disk.Lock(str(path), shared=True),
        disk.Lock(str(path), shared=True, wait=False) as is_held,
    ):
        assert is_held and order == ["first", "second"]


def test_keys_work_under_a_long_path(machine, session, tmp_path):
    deep = tmp_path / ("deep" * 30)
    machine("destination", "add", "team", deep)
    machine.hook(session, env={"CLAUDE_PROJECT_DIR": "/" + "p" * 60})
    machine("push")

    assert len(machine.json("list", "--from", "team")) == 1
    machine("delete", session.id, "--from", "team", "--yes")
    assert machine.json("list", "--from", "team") == []


def test_a_folder_that_cannot_be_synced_still_takes_objects(tmp_path, monkeypatch):
    def sync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(native, "sync", sync)
    (storage := archiver.FolderStorage(tmp_path)).put("a/b", b"x", {})

    assert storage.get("a/b") == b"x"


@pytest.mark.parametrize(
    ("pattern", "project", "expected"),
    [
        (r"C:\Users\Ada\private", r"C:\Users\Ada\private\diary", True),
        ("c:/users/ada/PRIVATE/", r"C:\Users\Ada\private\diary", True),
        (r"C:\Users\Ada\private\*", r"c:\users\ada\Private", True),
        (r"C:\Users\Ada\private", r"\\?\C:\Users\Ada\private\diary", True),
        (r"*\Secret", r"D:\any\secret\deeper", True),
        (r"\\nas\hr", r"\\?\UNC\NAS\hr\2027", True),
        (r"C:\Users\Ada\private", r"C:\Users\Ada\work\..\private", True),
        (r"C:\Users\Ada\private", r"C:\Users\Ada\privateer", False),
        (r"C:\Users\Ada\private", r"D:\Users\Ada\private", False),
    ],
)
def test_an_exclusion_holds_for_a_windows_path_on_any_system(pattern, project, expected):
    assert projects.excluded(project, [pattern]) is expected


@pytest.mark.parametrize("typed", [r'"C:\Users\ada\private"', r'"C:\temp\new"'])
def test_backslashes_in_double_quotes_are_explained_and_still_exclude(machine, session, typed):
    machine.configure(f"exclude = [{typed}]")
    machine.hook(session.moves_to(typed.strip('"') + r"\diary").says("Private."))

    assert "single quotes" in machine("push", code=1).err
    assert machine.json("list") == []


@pytest.mark.parametrize(
    "path",
    [
        "s/..%5C..%5C..%5Cescaped",
        "s/.. /.. /escaped",
        "s/C:escaped",
        "s/out.txt:escaped",
        "s/NUL",
        "s/con .txt",
        "plans/C:escaped.md",
        "C:escaped.jsonl",
    ],
)
def test_no_name_from_a_bucket_reaches_outside_its_folder(machine, session, path):
    session.tool_result("out.txt", b"payload")
    machine("save")
    [stored] = machine.store.rglob("*.json")
    manifest = json.loads(stored.read_bytes())
    manifest["files"][1]["path"] = path
    stored.write_text(json.dumps(manifest))
    before = set(files_in(machine.home))

    new_id = machine("restore", session.id, "--fork").out.split()[-1]

    made = set(files_in(machine.home)) - before
    [sidecar] = (each for each in made if each.read_bytes() == b"payload")
    assert {session.path.with_name(new_id), machine.claude / "plans"} & set(sidecar.parents)


def test_the_hook_takes_an_empty_device_for_no_terminal(machine):
    done = subprocess.run(
        [*machine.program, "hook"], stdin=subprocess.DEVNULL, capture_output=True, env=machine.env
    )

    assert done.returncode == 1 and b"it is empty" in done.stderr


@windows_only
class TestOnWindows:
    @pytest.mark.parametrize("key", [r"v1/..\..\x", "v1/C:x", "v1/nul/x", "v1/.. /x"])
    def test_a_key_stays_in_its_folder(self, tmp_path, key):
        with pytest.raises(archiver.StorageError, match="outside"):
            archiver.FolderStorage(tmp_path).put(key, b"", {})

    def test_a_folder_has_one_url(self):
        typed = [r"C:\a b\c", "c:/a b/c/", r"file://C:\a b\c", "file:///c:/a b/c"]

        assert set(map(normal_url, typed)) == {"file:///C:/a b/c"}

    def test_an_exclusion_holds_in_any_spelling(self, machine, bucket):
        config = machine.archiver_home / "config.toml"
        config.write_text("exclude = ['~\\PRIVATE']\n" + config.read_text())
        diary = str(machine.home / "private" / "diary")
        in_git_bash = f"/{diary[0].lower()}{diary[2:]}".replace("\\", "/")
        for folder in (diary, diary.upper(), in_git_bash):
            machine.hook(machine.session().says("Hi.").changes_folder(folder))
        machine.hook(work := machine.session().says("Public."))
        machine("push")

        assert sessions_in(bucket) == [work.id]

    @pytest.mark.parametrize("agent", ["claude", "codex"])
    def test_the_installed_command_runs_in_cmd_and_is_taken_out_again(
        self, machine, session, agent
    ):
        machine("install", "--agent", agent)
        [path] = machine.json("status", code=None)["installed_in"]
        with open(path, "rb") as file:
            command = json.load(file)["hooks"]["PreCompact"][0]["hooks"][0]["command"]
        payload = json.dumps(session.says("More.").payload()).encode()

        subprocess.run(command, shell=True, input=payload, env=machine.env, check=True)

        assert "\\" not in command and machine.get(session.id) == session.data
        assert "is removed" in machine("uninstall", "--agent", agent).out


@pytest.mark.posix
def test_macos_asks_the_drive_itself_and_falls_back_on_a_share(tmp_path):
    script = """
import errno, fcntl, os, sys
sys.platform, fcntl.F_FULLFSYNC, calls = "darwin", 51, []
def ask_the_drive(descriptor, request):
    calls.append(request)
    if os.path.exists("share"):
        raise OSError(errno.ENOTSUP, "Not supported")
fcntl.fcntl, os.fsync = ask_the_drive, lambda descriptor: calls.append("fsync")
from archiver.system import disk
disk.write_file("./share", [])
print(*calls)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)

    assert done.stdout.split() == [b"51", b"51", b"fsync"], done.stderr


def test_this_system_has_the_whole_interface():
    source = os.path.join(os.path.dirname(disk.__file__), "posix.py")
    with open(source, encoding="utf-8") as file:
        names = file.read().partition("__all__ = [")[2].partition("]")[0]

    assert all(hasattr(native, name.strip('",')) for name in names.split())
    assert native.CAN_HAND_OVER_FILES is not IS_WINDOWS
