"""Every bundled storage passes the one suite, and for each rule the suite catches a wrong one."""

import time

import pytest

import archiver
from archiver.plugin_host import conformance, registry
from archiver.testing import StorageConformance


class TestBundled(StorageConformance):
    @pytest.fixture(
        params=[
            "file",
            "tmpdir",
            "sqlite",
            "s3",
            "gs",
            "az",
            "sftp",
            "webdav",
            "fsspec-local",
            "four methods",
        ]
    )
    def storage(self, request, tmp_path, monkeypatch):
        server, options = request.getfixturevalue, {}
        match request.param:
            case "four methods":
                return Memory()
            case "tmpdir":
                monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
                url = "tmpdir:"
            case "s3":
                url, options = f"s3://{server('s3').new_bucket()}/a b", server("s3").options
            case "gs":
                url, options = (
                    f"gs://{server('gcs').new_bucket()}/a b",
                    {"endpoint_url": server("gcs").endpoint},
                )
            case "az":
                url = f"az://{server('azure').new_container()}/a b"
                options = {"connection_string": server("azure").connection_string()}
            case "sftp":
                monkeypatch.setattr(conformance, "_PAGE", 50)  # it has no pages
                url, options = f"{server('sftp').url}{tmp_path}/suite", server("sftp").options
            case "webdav":
                # It has no pages, and its client lists a whole folder for each put.
                monkeypatch.setattr(conformance, "_PAGE", 50)
                url, options = "webdav://suite", server("webdav")
            case scheme:
                url = f"{scheme.removeprefix('fsspec-')}://{tmp_path}/a b"
        storage = registry.load().open_storage(url, options)[1]
        request.addfinalizer(storage.close)
        return storage


class Memory(archiver.Storage):
    def __init__(self):
        self.objects = {}

    def put(self, key, data, tags):
        self.objects[key] = data

    def get(self, key):
        if key not in self.objects:
            raise archiver.NotFound(key)
        return self.objects[key]

    def list(self, prefix):
        return [key for key in list(self.objects) if key.startswith(prefix)]

    def delete(self, key):
        self.objects.pop(key, None)


def storing(change):
    return {
        "put": lambda self, key, data, tags: Memory.put(self, *change(self, key, data, tags), tags)
    }


def refuse_repeats(self, key, data, tags):
    if key in self.objects:
        raise FileExistsError(key)
    return key, data


def through_one_buffer(self, key, data, tags):
    self.buffer = data
    time.sleep(0.002)
    return key, self.buffer


def in_two_steps(self, key, data, tags):
    self.objects[key] = data[:100]
    time.sleep(0.05)
    return key, data


WRONG = {
    "binary_data": (storing(lambda s, k, d, t: (k, d.replace(b"\r\n", b"\n"))), "not as text"),
    "empty_data": (
        {"list": lambda s, p: [k for k in Memory.list(s, p) if s.objects[k]]},
        "empty object must be listed",
    ),
    "full_size_object": (storing(lambda s, k, d, t: (k, d[: 16 << 20])), "all of a large object"),
    "repeated_put": (storing(refuse_repeats), "Let a put be repeated"),
    "create_only_put": ({"put_if_absent": lambda s, k, d, t: None}, "store a new object"),
    "concurrent_puts": (storing(through_one_buffer), "several threads"),
    "atomic_put": (storing(in_two_steps), "make put atomic"),
    "tags": (
        storing(lambda s, k, d, t: (k, d) if "".join(t.values()).encode("ascii") else None),
        "encode it",
    ),
    "real_keys": (storing(lambda s, k, d, t: (k.lower(), d)), "as they were put"),
    "prefixes": (
        {"list": lambda s, p: Memory.list(s, p.rstrip("/") + "/")},
        "just the keys that start with it",
    ),
    "many_keys": ({"list": lambda s, p: Memory.list(s, p)[:1000]}, "past the first page"),
    "absent_key": ({"get": lambda s, k: s.objects[k]}, "must raise archiver.NotFound"),
    "delete": (
        {"delete": lambda s, k: [s.objects.pop(each) for each in s.list(k)]},
        "that key and no other",
    ),
    "delete_absent_key": ({"delete": lambda s, k: s.objects.pop(k)}, "absent key succeed"),
    "listing_shortcuts": (
        {"folders": lambda s, p: [n + "/" for n in Memory.folders(s, p)]},
        "bare names",
    ),
}


@pytest.mark.parametrize("rule", conformance.RULES, ids=lambda rule: rule.__name__)
def test_each_rule_catches_its_wrong_storage_and_cleans_up(rule):
    methods, advice = WRONG[rule.__name__]
    with pytest.raises(conformance.Violation, match=advice):
        conformance.check(type("Wrong", (Memory,), methods)(), rule)

    (sound := Memory()).put("mine", b"x", {})
    conformance.check(sound, rule)
    assert sound.objects == {"mine": b"x"}
