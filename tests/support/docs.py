"""The manual's examples, so that tests run what readers read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", text)


def section(page, heading):
    """Return the code blocks under a heading, of any language."""
    text = (ROOT / "docs" / page).read_text()
    [body] = re.findall(rf"(?msi)^#+ (?:An? )?{heading}\n(.*?)(?=^#+ [A-Z]|\Z)", text)
    return re.findall(r"(?ms)^```\w+\n(.*?)^```$", body)


def policy(role):
    return section("policies.md", role)[0]
