"""A new plugin's project, written from the files in `template/`."""

import re
from importlib.resources import files
from pathlib import Path
from string import Template

from archiver.errors import ArchiverError

_TAKEN = {"local", "s3", "gcs", "fsspec", "claude", "claude-code", "codex", "gemini", "all"}


def create(name: str, parent: Path, *, is_agent: bool = False) -> tuple[Path, str]:
    """Write the project, and return its folder and its URL scheme or agent's name."""
    scheme = name.lower().replace("_", "-").removeprefix("archiver-")
    if (
        not re.fullmatch("[a-z][a-z0-9]*(-[a-z0-9]+)*", scheme)
        or scheme in _TAKEN
        or len(scheme) > 32
    ):
        raise ArchiverError(
            f"{name!r} cannot name a plugin; use a new word of letters, digits and dashes"
        )
    module, title = "archiver_" + scheme.replace("-", "_"), scheme.title().replace("-", "")
    names = {"scheme": scheme, "module": module, "title": title, "storage": title + "Storage"}
    # An agent's package stays empty, so that its hook module can be imported quickly.
    names["entry_module"] = f"{module}.plugin" if is_agent else module
    kind, own_file = ("agent", "plugin.py") if is_agent else ("storage", "__init__.py")
    targets = {
        "pyproject.toml.in": "pyproject.toml",
        f"{kind}/README.md.in": "README.md",
        f"{kind}/plugin.py.in": f"{module}/{own_file}",
        f"{kind}/test_plugin.py.in": f"tests/test_{module}.py",
    }
    folder = parent / f"archiver-{scheme}"
    if folder.exists():
        raise ArchiverError(f"{folder} exists already; choose another name, or move it")
    for source, target in targets.items():
        path = folder / target
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (files(__package__) / "template" / source).read_text("utf-8")
        path.write_text(Template(text).substitute(names), "utf-8")
    for empty in ("py.typed", "__init__.py"):
        (folder / module / empty).touch()
    return folder, scheme
