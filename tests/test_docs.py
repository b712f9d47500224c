"""The manual's links resolve, and it keeps up with the command and the config."""

import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest

from nexdenoise.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("scripts/**/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


@pytest.mark.parametrize("command", ["denoise", "finetune"])
def test_every_option_has_a_row_on_the_commands_page(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.MULTILINE))
    first_cells = re.findall(r"^\|([^|]+)", prose(ROOT / "docs/command.md"), re.MULTILINE)
    assert "--output" in options
    assert options - set(re.findall(r"--[\w-]+", " ".join(first_cells))) == set()


def test_the_diagram_has_the_configs_steps_in_order():
    config = json.loads((ROOT / "configs/inference.json").read_text(encoding="utf-8"))
    steps = [*config["preprocessing"]["transforms"], config["inferer"], *config["postprocessing"]["transforms"]]
    drawn = re.findall(r"^ +│ +(\w+)", (ROOT / "docs/method.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert drawn == [step["_target_"].rpartition(".")[2] for step in steps]
