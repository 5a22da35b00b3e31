"""The manual's examples run and print what it says, its reference matches the code, and it builds as a site.

A page's blocks are taken in order, in a folder that has `configs/` and the demo's bars:
- one with title="NAME" is saved as that file;
- Python is run, and TOML must be valid settings of a study;
- a `wfo` command is run, unless it needs a cloud or a study that is not there. Then only its options are checked;
- `text` with title="Output" is what the block before it printed, where "..." stands for anything.
"""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import wfo_dist
from configs import demo_bars
from tests.studies import wfo
from tools import reference
from wfo_dist import schemas
from wfo_dist.cli import app

ROOT = Path(__file__).parents[1]
DOCS = sorted(page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))
PLACEHOLDERS = re.compile(r"s3://|:6379|^(FILE|FOLDER|NAME|PATH|STUDY)$")


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r'(?ms)^```(\w*)(?: title="(.*?)")?\n(.*?)^```', text_of(page))


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "configs"
    shutil.copytree(ROOT / "configs", folder, ignore=shutil.ignore_patterns("bars"))
    demo_bars.write(folder / "bars")
    return folder


def run_commands(script):
    printed = ""
    for line in script.replace("\\\n", " ").splitlines():
        if not line.startswith("wfo "):
            continue
        _, name, *words = shlex.split(line, comments=True)
        inputs = [word for before, word in zip(["", *words], words, strict=False) if before != "--out"]
        is_missing = name != "init" and any(
            re.search(r"/|\.toml|\.csv", w) and not Path(w).exists() for w in inputs
        )
        if is_missing or any(map(PLACEHOLDERS.search, words)):
            typer.main.get_command(app).commands[name].make_context(name, words)
            continue
        ran, expected = wfo(name, *words), re.search(r"# exits with (\d)", line)
        assert ran.status == (int(expected[1]) if expected else 0), f"{line}\n{ran.out}{ran.err}"
        printed += ran.out + ran.err * bool(ran.status)
    return printed


def is_shown(shown, printed):
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.search(".*".join(parts), " ".join(printed.split()))


def check_settings(text):
    tables = tomllib.loads(text)
    tables["execution"] = {"cost_bps": 0} | tables.get("execution", {})
    wfo_dist.Study.load({"strategy": {"use": "sma_cross"}} | tables)


@pytest.mark.parametrize("page", [page for page in ("README.md", *DOCS) if blocks(page)])
def test_the_examples_run_and_print_what_is_shown(page, configs, tmp_path, monkeypatch):
    for peer in re.findall(r"(?m)^(?:from|import) (backtesting|skfolio|vectorbt)", text_of(page)):
        pytest.importorskip(peer)
    monkeypatch.chdir(tmp_path)
    Path("configs").symlink_to(configs)
    scope, printed = {"wfo_dist": wfo_dist}, ""
    for language, title, code in blocks(page):
        if title == "Output":
            assert is_shown(code, printed), f"{page} shows:\n{code}\nIt printed:\n{printed}"
        elif title:
            Path(title).parent.mkdir(exist_ok=True)
            Path(title).write_text(code)
        elif language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as out:
                exec(code, scope)
            printed = out.getvalue()
        elif language == "sh":
            printed = run_commands(code)
        if language == "toml":
            check_settings(code)


def test_a_wrong_example_is_noticed():
    assert is_shown("Sharpe  0.51\n...\nfail", "Sharpe 0.51 over ten years: fail")
    assert not is_shown("Sharpe 0.51", "Sharpe 0.52")
    with pytest.raises(Exception, match="No such option"):
        run_commands("wfo run absent.toml --fast")
    with pytest.raises(wfo_dist.WfoError, match="trian"):
        check_settings("[validation]\ntrian = 5")


def test_the_reference_is_what_the_code_says():
    written = {page.name: page.read_text(encoding="utf-8") for page in reference.FOLDER.iterdir()}
    assert written == reference.pages(), "Run: python tools/reference.py"


def test_a_field_without_a_description_is_refused(monkeypatch):
    monkeypatch.setitem(schemas.Stability.__annotations__, "undescribed", int)
    with pytest.raises(ValueError, match=r"Stability\.undescribed has no description"):
        list(reference.documents())


def test_the_site_builds_with_no_broken_link_and_needs_no_other_host(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    site = tmp_path / "build" / "site"
    assert "max_volume_share" in (site / "search.json").read_text(encoding="utf-8")
    for page in DOCS:
        html = (site / Path(page).relative_to("docs").with_suffix(".html")).read_text(encoding="utf-8")
        assert not re.findall(r'<(?:script|link|img)[^>]*="(?:https?:)?//[^"]*', html), page


def test_every_page_and_command_is_listed():
    commands = typer.main.get_command(app).commands
    assert [name for name in commands if f"| `wfo {name}" not in text_of("docs/commands.md")] == []
    names = [page.removeprefix("docs/") for page in DOCS]
    assert [name for name in names if f'"{name}"' not in text_of("zensical.toml")] == []
    assert [page for page in DOCS if f"({page}" not in text_of("README.md")] == []


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])
def test_links_from_outside_the_site_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        assert (ROOT / target).exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target or page))
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
