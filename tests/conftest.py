import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import servers
from tests.support.machine import IS_WINDOWS, Machine

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

QUICK = "format1 hook install masking permission restore saving search sessions settings".split()
"""The files of tests that run without --all."""
NEED_OTHER_PROGRAMS = {"azure", "client", "corpus", "gcs", "s3", "sshd", "webdav"}
ON_WINDOWS = "hook hostile_input restore saving search settings simulation systems".split()
"""The files of tests that run there too."""


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the slow tests")


def wants_all(config):
    return config.getoption("--all") or config.args_source == config.ArgsSource.ARGS


def pytest_ignore_collect(collection_path, config):
    prefix, _, name = collection_path.stem.partition("_")
    runs_here = name in ON_WINDOWS or not IS_WINDOWS
    is_wanted = name in QUICK or wants_all(config)
    if prefix == "test" and not (runs_here and is_wanted):
        return True
    return None


def is_slow(test):
    return test.get_closest_marker("slow") or NEED_OTHER_PROGRAMS & set(test.fixturenames)


def pytest_collection_modifyitems(config, items):
    other_system = "posix" if IS_WINDOWS else "windows"
    dropped = [
        test
        for test in items
        if test.get_closest_marker(other_system) or (is_slow(test) and not wants_all(config))
    ]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture
def new_machine(tmp_path):
    machines = []

    def make(user):
        machines.append(Machine(tmp_path / f"{user}-{len(machines)}", user))
        return machines[-1]

    yield make
    for machine in machines:
        machine.kill_workers()


@pytest.fixture(autouse=True)
def machine(new_machine, monkeypatch):
    """Ada's machine. Code that runs inside the test's own process is on it too."""
    ada = new_machine("ada")
    for name in list(os.environ):
        if name.startswith(
            ("ARCHIVER_", "AWS_", "AZURE_", "CLAUDE_", "GOOGLE_", "CLOUDSDK_")
        ) and not name.startswith("ARCHIVER_TEST_"):
            monkeypatch.delenv(name)
    for name in ada.env.keys() - {"PATH", "TMPDIR"}:
        monkeypatch.setenv(name, ada.env[name])
    return ada


@pytest.fixture
def session(machine):
    return machine.session().says("Fix the cart").replies("The cart is fixed.")


@pytest.fixture
def bucket(machine, tmp_path):
    """A folder that is the destination `team`."""
    machine("destination", "add", "team", f"file://{tmp_path}/bucket")
    return tmp_path / "bucket"


@pytest.fixture
def client(machine):
    from tests.support.client import Client  # it cannot be imported on Windows

    client = Client(machine)
    yield client
    client.close()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def minio(s3):
    servers.program("minio")
    return s3


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    with servers.gcs_server(tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def webdav(tmp_path_factory):
    with servers.webdav_server(tmp_path_factory.mktemp("webdav")) as options:
        yield options


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    with servers.azure_server(tmp_path_factory.mktemp("azure")) as server:
        yield server


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    with servers.sftp_server(tmp_path_factory.mktemp("sftp")) as server:
        yield server


@pytest.fixture
def sftp(sshd, machine):
    """An SFTP server that Ada's machine knows, among lines that paramiko cannot parse."""
    (machine.home / ".ssh").mkdir()
    authority = "@cert-authority *.example.org " + sshd.known_host.partition(" ")[2]
    (machine.home / ".ssh" / "known_hosts").write_text(authority + sshd.known_host)
    return sshd


@pytest.fixture
def relay(s3):
    relay = servers.Relay(s3.endpoint)
    yield relay
    relay.become("down")


@pytest.fixture(scope="session")
def corpus():
    """Real transcripts, as SOURCE/projects/PROJECT/SESSION.jsonl. None ship with the project."""
    if not (folder := os.environ.get("ARCHIVER_TEST_CORPUS")):
        servers.lacking("ARCHIVER_TEST_CORPUS names no folder of real transcripts")
    paths = Path(folder).glob("*/projects/*/*.jsonl")
    sessions = sorted(path for path in paths if not path.name.startswith("agent-"))
    assert sessions
    return sessions


@pytest.fixture
def plug_in(machine, tmp_path):
    """Make a module a plugin, as installing its package would."""
    machine.env["PYTHONPATH"] = str(site := tmp_path / "site")

    def install(name, source):
        (info := site / f"archiver_{name}-1.2.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: archiver-{name}\nVersion: 1.2\n"
        )
        (info / "entry_points.txt").write_text(f"[archiver]\n{name} = plugin_{name}\n")
        (site / f"plugin_{name}.py").write_text(source)

    return install
