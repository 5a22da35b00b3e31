"""A study: everything that defines one walk-forward experiment."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationError, field_validator

from wfo_dist.errors import StudyError
from wfo_dist.study.alerts import AlertSettings
from wfo_dist.study.axes import Axis, parse_axis
from wfo_dist.study.data import DataSettings
from wfo_dist.study.evidence import EvidenceSettings
from wfo_dist.study.execution import ExecutionSettings
from wfo_dist.study.model import ModelSettings
from wfo_dist.study.search import SearchSettings
from wfo_dist.study.section import Section, explain, without_urls
from wfo_dist.study.selection import SelectionSettings
from wfo_dist.study.validation import ValidationSettings

MAX_FILE_BYTES = 16 << 20
_TOML_HELP = (
    "Write numbers as 5 or 0.03, dates as 2016-01-04, true and false in lower case, text in straight quotes and "
    "backslashes in single ones."
)


class StrategySettings(Section):
    use: Any
    """A built-in's name, `"file.py:name"` or `"module:name"`. From Python it may be the function itself."""

    @field_validator("use")
    @classmethod
    def _name_or_function(cls, use: Any) -> Any:
        if isinstance(use, str) or callable(use):
            return use
        raise ValueError('name a built-in such as "sma_cross", or your own as "my_rules.py:name"')


class Study(Section):
    """The tables of a study file. `folder` is where its relative paths start."""

    name: str = "study"
    """The study's name, which names its results folder and its history of runs. A study file's own name is the
    default."""
    data: DataSettings = Field(default_factory=DataSettings)
    """Where the bars are, and how to read them."""
    strategy: StrategySettings
    """The rule, portfolio strategy or model to trade."""
    params: dict[str, Annotated[Axis, PlainValidator(parse_axis)]] = Field(default_factory=dict)
    """Each parameter's value, list of values, or range such as `{ from = 50, to = 200, step = 25 }`."""
    search: SearchSettings = Field(default_factory=SearchSettings)
    """Which cells of the parameter space are tried."""
    model: ModelSettings | None = None
    """How a fitted model is trained, checked and traded."""
    execution: ExecutionSettings
    """Costs, fills, exits and sizing."""
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    """How history is cut into training and testing."""
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    """How each fold chooses among its cells."""
    evidence: EvidenceSettings = Field(default_factory=EvidenceSettings)
    """How the result is judged. None of it changes the series or the specification."""
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    """When `wfo revalidate` calls for a person. None of it changes the series or the specification."""
    variations: tuple[dict[str, Any], ...] = ()
    """Variants to run beside the study, each a `[[variations]]` table of the settings that differ."""
    folder: Path = Field(default_factory=Path.cwd)
    """Where relative paths start: the study file's folder, or for a dict the working folder."""

    @classmethod
    def load(cls, source: "StudySource") -> "Study":
        """A study from a TOML file, or from the same tables as a dict."""
        if isinstance(source, Study):
            study = source
        elif isinstance(source, Mapping):
            study = _validated(dict(source), "The study")
        else:
            path = Path(source).expanduser()
            study = _validated({"name": path.stem, "folder": path.resolve().parent, **_read(path)}, str(path))
        anchored = {"data": study.data.anchored(study.folder)}
        if study.evidence.benchmarks:
            return study.model_copy(update=anchored | {"evidence": study.evidence.anchored(study.folder)})
        return study.model_copy(update=anchored)

    def changed(self, changes: Mapping[str, Any], source: str = "The study") -> "Study":
        """This study with some settings replaced, given as tables: `{"execution": {"cost_bps": 10}}`."""
        tables = _as_written(self)
        for name, change in changes.items():
            kept = _as_written(tables[name]) if isinstance(tables.get(name), Section) else tables.get(name)
            tables[name] = (
                {**kept, **change} if isinstance(kept, dict) and isinstance(change, dict) else change
            )
        return Study.load(_validated({**tables, "folder": self.folder}, source))

    def with_bars_at(self, path: str | Path) -> "Study":
        """This study with another `data.path`, which starts at the working folder."""
        moved = self.data.model_copy(update={"path": str(path)}).anchored(Path.cwd())
        return self.model_copy(update={"data": moved})

    def without(self, names: Iterable[str]) -> "Study":
        """This study with some settings at their defaults, named as "data.series.vix.hold" is."""
        return reduce(_without, names, self)


StudySource = Study | Mapping[str, Any] | str | Path


def _without(table: Any, name: str) -> Any:
    if isinstance(table, dict):  # Its keys are the user's, and may have dots.
        key, _, rest = name.rpartition(".")
        return table | {key: _without(table[key], rest)}
    key, _, rest = name.partition(".")
    value = _without(getattr(table, key), rest) if rest else type(table).model_fields[key].default
    return table.model_copy(update={key: value})


def _as_written(section: Section) -> dict[str, Any]:
    return {name: getattr(section, name) for name in section.model_fields_set}


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir() or path.suffix == ".py":
        beside = next((path if path.is_dir() else path.parent).glob("*.toml"), "study.toml")
        raise StudyError(f"{path} is no study. Name the study's TOML file, such as {beside}.")
    try:
        text = _text_of(path)
        return tomllib.loads(text)
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Check the path, or start one with `wfo init`.") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        problem = f"{without_urls(str(error)):.200}{_faulty_line(text, str(error))}. {_TOML_HELP}"
    except RecursionError:
        problem = "its brackets are nested too deeply. A study needs at most a list of tables."
    except ValueError:
        problem = "it has a number of thousands of digits. Shorten it."
    raise StudyError(f"{path} is not valid TOML: {problem}")


def _text_of(path: Path, errors: str = "strict") -> str:
    with path.open(encoding="utf-8-sig", errors=errors) as file:
        text = file.read(MAX_FILE_BYTES + 1)
    if len(text) > MAX_FILE_BYTES:
        raise StudyError(
            f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is no study. Name the study's TOML file."
        )
    return text


def _faulty_line(text: str, error: str) -> str:
    """The line that a syntax error names, unless it may hold the webhook's URL or a part of it."""
    place = re.search(r"at line (\d+)", error)
    *before, line = text.split("\n")[: int(place[1]) if place else None]
    table = next((other for other in reversed(before) if other.lstrip().startswith("[")), "")
    is_alerts = "alert" in table.lower() and not line.lstrip().startswith("[")
    if is_alerts or re.search(r"hook|alert|://", "".join([*before[-1:], line]), re.IGNORECASE):
        return ", in a line that is not shown, since it may hold a secret"
    return f", in {line.strip()[:100]!r}"


def salvaged(source: StudySource) -> tuple[str, AlertSettings]:
    """The name and the webhook of a study that does not load, so that someone can be told."""
    if isinstance(source, Study):
        return source.name, source.alerts
    if isinstance(source, Mapping):
        name, tables = "study", [dict(source)]
    else:
        name, tables = Path(source).stem, []
        with suppress(OSError, StudyError):
            text = _text_of(Path(source).expanduser(), errors="replace")
            # Its lines are read one by one too, since another line may not be TOML.
            for part in (text, *re.findall(r"(?m)^name\s*=.*|^.*webhook.*", text)):
                with suppress(ValueError, RecursionError):
                    tables.append(tomllib.loads(part))
    name = next((str(table["name"]) for table in tables if "name" in table), name)
    for table in tables:
        with suppress(ValueError, LookupError, TypeError):
            alerts = table.get("alerts", table)
            webhook = alerts.webhook if isinstance(alerts, AlertSettings) else alerts["webhook"]
            return name, AlertSettings(webhook=webhook)
    return name, AlertSettings()


def _validated(tables: dict[str, Any], source: str) -> Study:
    try:
        return Study.model_validate(tables)
    except ValidationError as error:
        problems = "".join(f"\n  {explain(problem)}" for problem in error.errors())
        raise StudyError(f"{source} needs correcting:{problems}") from None
    except RecursionError:
        raise StudyError(f"{source} has lists or tables that are nested too deeply. Flatten them.") from None
