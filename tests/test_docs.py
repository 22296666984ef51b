"""The manual's examples, at a tiny size."""

import re
import shlex
import shutil

import pytest

from ssd import api
from ssd.config.commands import COMMANDS
from ssd.errors import SsdError
from tests.runs import ROOT, TINY_MODEL, configs_for

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands():
    for page in PAGES:
        for line in "".join(blocks(page, "bash|sh|console|")).replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:(\w+)\.py|^ssd ([\w-]+))( .*)?$", line.partition(" #")[0]):
                name = (found[1] or found[2]).replace("-", "_")
                if name in COMMANDS and not re.search("resume=|--config|--help", line):  # those read files
                    yield pytest.param(name, shlex.split(found[3] or ""), id=f"{page.name}: {line[:60]}")


@pytest.mark.parametrize(("command", "words"), list(commands()))
def test_every_command_in_the_manual_has_valid_settings(command, words):
    assert configs_for(command, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_python_api_page_runs(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DATA").symlink_to(scenes)
    shutil.copy(next(scenes.glob("val/*.jpg")), "photo.jpg")
    names = {}
    for block in blocks(ROOT / "docs" / "python-api.md", "python"):
        exec(block.replace('"train.epochs=2"', f'"train.epochs=2", *{TINY_MODEL}'), names)
    assert names["results"].rows[0].images_per_s > 0
    assert names["model"].classes == tuple(names["metrics"].per_class)


def test_the_api_raises_the_commands_errors():
    with pytest.raises(SsdError, match="no model named 'nope'"):
        api.train(model="nope")
