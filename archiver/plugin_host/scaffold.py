"""A new plugin's project, written from the files in `template/`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from archiver.errors import ArchiverError

_FILES = {
    "pyproject.toml.in": "pyproject.toml",
    "README.md.in": "README.md",
    "plugin.py.in": "$module/__init__.py",
    "test_plugin.py.in": "tests/test_$module.py",
}
_TAKEN = {"local", "s3", "gcs", "fsspec"}  # their modules are in archiver's own wheel


def create(name: str, parent: Path) -> tuple[Path, str]:
    """Write the project, and return its folder and its URL scheme."""
    scheme = name.lower().replace("_", "-").removeprefix("archiver-")
    if not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", scheme) or scheme in _TAKEN:
        raise ArchiverError(
            f"{name!r} cannot name a plugin; use a new word of letters, digits and dashes"
        )
    names = {
        "scheme": scheme,
        "module": "archiver_" + scheme.replace("-", "_"),
        "storage": scheme.title().replace("-", "") + "Storage",
    }
    folder = parent / f"archiver-{scheme}"
    if folder.exists():
        raise ArchiverError(f"{folder} exists already; choose another name, or move it")
    for source, target in _FILES.items():
        path = folder / Template(target).substitute(names)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (files(__package__) / "template" / source).read_text("utf-8")
        path.write_text(Template(text).substitute(names), "utf-8")
    (folder / names["module"] / "py.typed").touch()
    return folder, scheme
