"""The manual: its Python runs, its commands parse, its links lead somewhere, and its tables are the summaries'."""

import hashlib
import json
import re
import shlex
import warnings

import pytest
import results
import typer

from canon_gym.cli import app
from canon_gym.envs.tasks import TASKS
from canon_gym.files import BUNDLED
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    """A comment `<!-- needs NAME -->` before a block names a module, or something that the tests cannot have."""
    return re.findall(rf"(?:<!-- needs (.+?) -->\n)?```{language}\n(?s:(.*?))```", page.read_text())


@each_page
def test_its_python_runs(page, tmp_path, monkeypatch):
    pytest.importorskip("mani_skill", reason="the environment with every extra runs the manual")
    monkeypatch.chdir(tmp_path)
    known, names = set(TASKS), {"__name__": "manual"}
    try:
        for needs, code in blocks(page, "python"):
            program = compile(code, page.name, "exec")
            if not needs:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", UserWarning)
                    exec(program, names)
    finally:
        for name in set(TASKS) - known:
            del TASKS[name]
        for made in (names.get("env"), names.get("envs")):
            if made:
                made.close()


@each_page
def test_its_commands_parse(page):
    lines = [line for _, code in blocks(page, "sh") for line in code.replace("\\\n", " ").splitlines()]
    lines += re.findall(r"`(canon-gym [^`]*--[^`]*)`", page.read_text())
    for words in (shlex.split(line, comments=True) for line in lines if "canon-gym " in line):
        command, words = typer.main.get_command(app), words[1:]
        while hasattr(command, "commands") and words[0] != "--help":
            words = words[2:] if words[0] == "--import" else words
            command, words = command.commands[words[0]], words[1:]
        options = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options, words


@each_page
def test_its_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readme_lists_every_page_and_the_architecture_every_folder():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])
    described = (ROOT / "docs" / "architecture.md").read_text()
    for path in (ROOT / "canon_gym").glob("[a-z]*"):
        assert path.name == "py.typed" or f"`{path.name}{'/' * path.is_dir()}`" in described


@pytest.mark.parametrize("page", results.PAGES, ids=lambda page: page.stem)
def test_the_tables_are_those_of_the_summaries(page):
    assert page.read_text() == results.filled(page)


@pytest.mark.parametrize("path", sorted(results.SUMMARIES.glob("*.json")), ids=lambda path: path.stem)
def test_the_tables_scored_the_bundled_weights(path):
    def digest(*folder):
        return hashlib.sha256(BUNDLED.joinpath(*folder, "model.safetensors").read_bytes()).hexdigest()

    rows = json.loads(path.read_text())["rows"]
    assert any(row["masks"] == "learned" for row in rows)
    for row in rows:
        task, policy = TASKS[row["task"]], f"fmp-{row['method']}"
        if row["masks"] == "learned":
            assert row["masks_sha256"] == digest(task.segmenter_home, "segmenter")
        # Tables V and VII train other networks.
        if (BUNDLED / task.scene / policy).exists() and path.stem not in ("V", "VII-narrow"):
            assert row["weights_sha256"][0] == digest(task.scene, policy)
