"""A study: everything that defines one walk-forward experiment."""

import re
import tomllib
from collections.abc import Mapping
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
from wfo_dist.study.problems import explain
from wfo_dist.study.search import SearchSettings
from wfo_dist.study.section import Section
from wfo_dist.study.selection import SelectionSettings
from wfo_dist.study.validation import ValidationSettings


class StrategySettings(Section):
    use: Any

    @field_validator("use")
    @classmethod
    def _name_or_function(cls, use: Any) -> Any:
        if isinstance(use, str) or callable(use):
            return use
        raise ValueError('name a built-in such as "sma_cross", or your own as "my_rules.py:name"')


class Study(Section):
    """The tables of a study file. `folder` is where its relative paths start."""

    name: str = "study"
    data: DataSettings = Field(default_factory=DataSettings)
    strategy: StrategySettings
    params: dict[str, Annotated[Axis, PlainValidator(parse_axis)]] = Field(default_factory=dict)
    search: SearchSettings = Field(default_factory=SearchSettings)
    model: ModelSettings | None = None
    execution: ExecutionSettings
    validation: ValidationSettings = Field(default_factory=ValidationSettings)
    selection: SelectionSettings = Field(default_factory=SelectionSettings)
    evidence: EvidenceSettings = Field(default_factory=EvidenceSettings)
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    variations: tuple[dict[str, Any], ...] = ()
    folder: Path = Field(default_factory=Path.cwd)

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
        return study.model_copy(update={"data": study.data.anchored(study.folder)})

    def changed(self, changes: Mapping[str, Any], source: str = "The study") -> "Study":
        """This study with some settings replaced, given as tables: `{"execution": {"cost_bps": 10}}`."""
        tables = _as_written(self)
        for name, change in changes.items():
            kept = _as_written(tables[name]) if isinstance(tables.get(name), Section) else tables.get(name)
            tables[name] = (
                {**kept, **change} if isinstance(kept, dict) and isinstance(change, dict) else change
            )
        return Study.load(_validated({**tables, "folder": self.folder}, source))


StudySource = Study | Mapping[str, Any] | str | Path


def _as_written(section: Section) -> dict[str, Any]:
    return {name: getattr(section, name) for name in section.model_fields_set}


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir() or path.suffix == ".py":
        beside = next((path if path.is_dir() else path.parent).glob("*.toml"), "study.toml")
        raise StudyError(f"{path} is no study. Name the study's TOML file, such as {beside}.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise StudyError(f"{path}: {error.strerror}. Check the path, or start one with `wfo init`.") from None
    except UnicodeDecodeError:
        raise StudyError(f"{path} is not UTF-8 text, which TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
        raise StudyError(
            f"{path} is not valid TOML: {error}, in {line.strip()[:100]!r}. Write numbers as 5 or 0.03, dates as "
            "2016-01-04, true and false in lower case, text in straight quotes and backslashes in single ones."
        ) from None


def _validated(tables: dict[str, Any], source: str) -> Study:
    try:
        return Study.model_validate(tables)
    except ValidationError as error:
        problems = "".join(f"\n  {explain(problem)}" for problem in error.errors())
        raise StudyError(f"{source} needs correcting:{problems}") from None
