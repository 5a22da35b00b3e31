"""The manual's examples run, and its links and lists are whole."""

import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest

import wfo_dist
from tests.studies import wfo
from wfo_dist.cli import app
from wfo_dist.study.execution import ExecutionSettings
from wfo_dist.study.selection import SelectionSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for line in "".join(examples("docs/tutorial.md", "sh")).splitlines():
        ran = wfo(*shlex.split(line)[1:])
        assert ran.status == 0, ran.err
        assert "PASS" not in ran.out
    scope = {}
    for example in examples("docs/tutorial.md", "python"):
        exec(example, scope)
    assert len(scope["equity"]) > 2000
    assert "negative shift" in scope["refusal"]

    Path("trend.toml").write_text(
        examples("docs/study.md", "toml")[0] + examples("docs/walk-forward.md", "toml")[0]
    )
    Path("aims.py").write_text(examples("docs/walk-forward.md", "python")[0])
    study = wfo_dist.Study.load("trend.toml").changed({"selection": {"objective": "aims.py:gain_to_pain"}})
    result = wfo_dist.run(study, ray="off")
    assert len(result.summary["variations"]["runs"]) == 3
    assert np.isfinite(result.folds.train_score).all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_toml_parses(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert all(tomllib.loads(example) for example in examples(page, "toml"))


def test_every_page_command_and_setting_is_listed():
    readme, manual = PAGES[0].read_text(), "".join(page.read_text() for page in PAGES)
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    commands = [command.callback.__name__ for command in app.registered_commands]
    assert [name for name in commands if f"`wfo {name}" not in (ROOT / "docs/commands.md").read_text()] == []
    settings = [*ExecutionSettings.model_fields, *SelectionSettings.model_fields]
    assert [name for name in settings if not re.search(rf"[`.]{name}\b", manual)] == []
