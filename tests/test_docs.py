"""The manual's links lead somewhere, and the commands that it shows exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from sortgate.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CLI = get_command(app)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def commands(page):
    """The words after `sortgate`, in shell blocks and in inline code."""
    blocks = [code for language, code in BLOCK.findall(page.read_text("utf-8")) if language == "sh"]
    for code in (*blocks, *re.findall(r"`([^`]+)`", prose(page))):
        for words in re.findall(r"(?:^|[&|] )sortgate ([^\n&|#]+)", code, re.MULTILINE):
            yield shlex.split(words)


def unknown(words):
    """The first word that should be a command or one of its options, and is not."""
    command = CLI
    while words and not words[0].startswith("-") and hasattr(command, "commands"):
        name, *words = words
        if not (command := command.commands.get(name)):
            return name
    options = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
    return next((word for word in words if re.match(r"--?\w", word) and word not in options), None)


@each_page
def test_every_link_leads_to_a_file_and_its_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


@each_page
def test_every_command_and_option_exists(page):
    assert not [(words, word) for words in commands(page) if (word := unknown(words))]


def test_a_misspelt_command_or_option_is_noticed():
    assert ["status"] in commands(ROOT / "docs" / "live.md")
    assert unknown(["log", "prune", "--days", "9"]) is None
    assert unknown(["log", "purge"]) == "purge"
    assert unknown(["log", "prune", "--weeks", "9"]) == "--weeks"


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(ROOT / "README.md")}
