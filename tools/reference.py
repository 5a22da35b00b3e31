"""Write docs/reference from the code: python tools/reference.py

A function is described by its docstring, and an option by its help. A setting, field or column is described by the
string below it, or else by the comment at the end of its line.
"""

import ast
import inspect
import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin, get_type_hints, is_typeddict

import typer
from pydantic.fields import FieldInfo

import wfo_dist
from wfo_dist import evidence, indicators, schemas
from wfo_dist.cli import app
from wfo_dist.nightly import orders
from wfo_dist.nightly.night import Night
from wfo_dist.report.comparison import RunComparison
from wfo_dist.report.explanation import Explanation
from wfo_dist.report.matrix import Matrix
from wfo_dist.report.reported import Reported
from wfo_dist.report.swept import Swept
from wfo_dist.strategies import built_ins
from wfo_dist.strategies.loading import BUILT_INS
from wfo_dist.study.execution import RULES
from wfo_dist.study.section import Section

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
RETURNED = (Reported, Swept, Matrix, Explanation, RunComparison, Night, orders.OrderList)
DOCUMENTS = {
    "summary.json": (
        schemas.Summary,
        "This is `result.summary`. A backtest or a holdout has only some of it.",
    ),
    "next.json": (schemas.NextTarget, "This is `result.next`, which has these fields under each symbol."),
    "A sweep": (schemas.SweepSummary, "`wfo sweep --json` prints this."),
    "A matrix": (schemas.MatrixSummary, "`wfo matrix --json` prints this."),
    "The plan": (schemas.StudyPlan, "`wfo plan --json` prints this, and `wfo_dist.plan` returns it."),
    "The ledger": (
        schemas.LedgerListing,
        "`wfo trials --json` prints this, and `wfo_dist.trials` returns it.",
    ),
}
Blocks = Iterator[str]


def required(description: str | None, name: str) -> str:
    if not description:
        raise ValueError(f"{name} has no description. The top of tools/reference.py says where to put one.")
    return description


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in (headings, *rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@cache
def source(module: ModuleType) -> tuple[list[ast.stmt], list[str]]:
    """A module's statements, and the comment that ends each of its lines."""
    text = inspect.getsource(module)
    return ast.parse(text).body, ["", *(line.partition("  # ")[2] for line in text.splitlines())]


def field_descriptions(owner: type) -> dict[str, str]:
    """Of the annotated names in a class and its bases, its own first."""
    found, module = {}, inspect.getmodule(owner)
    statements, comments = source(module)
    for written in (node for node in statements if getattr(node, "name", "") == owner.__name__):
        for node, below in zip(written.body, [*written.body[1:], None], strict=True):
            if isinstance(node, ast.AnnAssign):
                is_string = isinstance(below, ast.Expr) and isinstance(below.value, ast.Constant)
                found[node.target.id] = below.value.value if is_string else comments[node.end_lineno]
        for name in written.bases:  # A TypedDict forgets its bases, so they are read from the source.
            base = getattr(module, ast.unparse(name), object)
            if base.__module__.startswith("wfo_dist"):
                found |= {name: text for name, text in field_descriptions(base).items() if name not in found}
    return found


def constant(module: ModuleType, name: str) -> tuple[Any, list[str]]:
    """The expression that is assigned to a name, and the module's comments."""
    statements, comments = source(module)
    return next(node.value for node in statements if re.match(rf"{name}\b", ast.unparse(node))), comments


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from parts(argument)


def choices(annotation: Any) -> list[str]:
    options = [part for part in get_args(annotation) if part is not type(None)]
    if get_origin(annotation) is Literal:
        return [f"`{json.dumps(option)}`" for option in options]
    return choices(options[0]) if len(options) == 1 and get_origin(annotation) is not list else []


def with_choices(text: str, annotation: Any) -> str:
    """The description, and the values that are allowed unless it names them all."""
    allowed = choices(annotation)
    return text if all(each in text for each in allowed) else f"{text} It is one of {', '.join(allowed)}."


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    return f"`{json.dumps(field.default)}`" if isinstance(field.default, str | int | float) else ""


def settings(
    section: type[Section] = wfo_dist.Study, path: str = "", shown: set[type] | None = None
) -> Blocks:
    """A table that several settings take is shown under the first."""
    described, rows, inner, shown = field_descriptions(section), [], {}, shown or set()
    for name in sorted(section.model_fields, key=list(described).index):
        field, key = section.model_fields[name], f"{path}.{name}".lstrip(".")
        text = with_choices(required(described[name], key), field.annotation)
        if path == "execution" and name in RULES:
            text += " It may be an axis in `[params]`."
        rows.append((f"`{name}`", default(field), text))
        for part in parts(field.annotation):
            if inspect.isclass(part) and issubclass(part, Section) and part not in shown:
                shown.add(part)
                inner[key + ".NAME" * (get_origin(field.annotation) is dict)] = part
    yield f"## `[{path}]`" if path else "## The top of the file"
    yield table(("Setting", "Default", "Meaning"), rows)
    for key, part in inner.items():
        yield from settings(part, key, shown)


def tables() -> Blocks:
    written, comments = constant(schemas, "TABLES")
    for key, columns in zip(written.keys, written.values, strict=True):
        yield f"## {key.value}"
        yield required(comments[key.lineno], key.value)
        if key.value in schemas.WITH_PARAMETERS:
            yield "It also has a column for each of the study's parameters."
        rows = []
        for column in columns.keys:
            kind = schemas.TABLES[key.value][column.value].replace(schemas._SYMBOLS, "string")
            text = required(comments[column.lineno], f"{key.value}.{column.value}")
            rows.append((f"`{column.value.rstrip('?')}`" + " (optional)" * ("?" in column.value), kind, text))
        yield table(("Column", "Arrow type", "Meaning"), rows)
    written, comments = constant(orders, "COLUMNS")
    yield "## orders.csv"
    yield required(comments[written.lineno], "orders.csv")
    rows = [(f"`{each.value}`", required(comments[each.lineno], each.value)) for each in written.elts]
    yield table(("Column", "Meaning"), rows)


def fields(document: type, path: str, seen: dict[type, str]) -> Blocks:
    """A table of its fields, and then one for each field that has fields of its own."""
    described, rows, inner = field_descriptions(document), [], {}
    for name, annotation in get_type_hints(document).items():
        key = f"{path}.{name}".lstrip(".")
        text = with_choices(required(described.get(name), f"{document.__name__}.{name}"), annotation)
        for part in parts(annotation):
            if is_typeddict(part) and field_descriptions(part):
                if part not in seen:
                    seen[part] = key
                    inner[key] = part
                text += f" See [`{seen[part]}`](#{seen[part].replace('.', '')})."
            elif is_typeddict(part) or (get_origin(part) is dict and choices(get_args(part)[0])):
                names = get_type_hints(part) if is_typeddict(part) else get_args(get_args(part)[0])
                text += f" Keys: {', '.join(f'`{each}`' for each in names)}."
        rows.append((f"`{name}`", text))
    yield table(("Field", "Meaning"), rows)
    for key, part in inner.items():
        yield f"### `{key}`"
        yield from fields(part, key, seen)


def documents() -> Blocks:
    seen: dict[type, str] = {}
    for title, (document, introduction) in DOCUMENTS.items():
        yield from (f"## {title}", introduction)
        yield from fields(document, "", seen)


def commands() -> Blocks:
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"## wfo {name}", inspect.cleandoc(required(command.help, name)))
        rows = []
        for each in (parameter for parameter in command.params if not parameter.hidden):
            is_option = each.param_type_name == "option"
            shown = ", ".join(each.opts) if is_option else each.metavar or each.name.upper()
            value = "Required" if each.required else f"`{each.default}`" if each.default else ""
            rows.append((f"`{shown}`", value, required(each.help, f"wfo {name} {shown}")))
        if rows:
            yield table(("Argument or option", "Default", "Meaning"), rows)


def call(name: str, function: Any) -> str:
    """The signature, without its types."""
    own = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in own if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def members(owner: type) -> str:
    rows = [(f"`{name}`", text) for name, text in field_descriptions(owner).items() if name[0] != "_"]
    for base in reversed([base for base in owner.__mro__ if base.__module__.startswith("wfo_dist")]):
        for name, member in vars(base).items():
            if name[0] != "_" and hasattr(member, "__get__"):
                rows.append((f"`{call(name, member) if callable(member) else name}`", member.__doc__))
    public = [
        row for row in rows if not required(row[1], f"{owner.__name__}: {row[0]}").startswith("Internal")
    ]
    return table(("Member", "Meaning"), public)


def functions(module: ModuleType, names: Iterable[str]) -> Blocks:
    for name in names:
        value = getattr(module, name)
        if not callable(value):
            continue
        text, _, arguments = inspect.cleandoc(required(value.__doc__, name)).partition("\nArgs:\n")
        yield f"## {name}"
        if not (inspect.isclass(value) and issubclass(value, Exception | Section)):
            yield f"`{call(name, value)}`"
        yield text.strip()
        if described := re.findall(r"(?m)^    (\w+): (.*(?:\n        .*)*)", arguments):
            yield table(("Argument", "Meaning"), [(f"`{each}`", meaning) for each, meaning in described])


def python() -> Blocks:
    yield from functions(wfo_dist, wfo_dist.__all__)
    for owner in RETURNED:
        yield from (
            f"## {owner.__name__}",
            inspect.cleandoc(required(owner.__doc__, owner.__name__)),
            members(owner),
        )


def pages() -> dict[str, str]:
    contents = {
        "settings": (
            "Settings",
            "These are all the settings of a [study file](../study.md). Where the default is blank, the setting is "
            "either off or worked out as its meaning says.",
            settings(),
        ),
        "commands": ("Command options", "`wfo COMMAND --help` prints the same.", commands()),
        "tables": (
            "Result tables",
            "Each table is written as `NAME.parquet`, and is `result.tables[NAME]` in Python. An optional column is "
            "there only for some studies, and a value that is undefined is null.",
            tables(),
        ),
        "summary": (
            "Summary fields",
            "These documents are JSON in files and plain dicts in Python. A figure that is undefined is null. "
            "`wfo_dist.schemas` declares their types for editors and type checkers.",
            documents(),
        ),
        "python": (
            "Python functions",
            "These names are in `wfo_dist`. The classes at the end are what its functions return.",
            python(),
        ),
        "built-ins": (
            "Built-in strategies",
            "Name one as `strategy.use`, and give its parameters in `[params]`.",
            functions(built_ins, BUILT_INS),
        ),
        "indicators": (
            "Indicator functions",
            "These names are in `wfo_dist.indicators`. [Indicators](../indicators.md) explains how they behave.",
            functions(indicators, indicators.__all__),
        ),
        "evidence": (
            "Statistical functions",
            "These names are in `wfo_dist.evidence`. Ratios are per period here, and what is undefined is NaN.",
            functions(evidence, evidence.__all__),
        ),
    }
    warning = "<!-- Written from the code by tools/reference.py. Edit the descriptions in the code. -->"
    return {
        f"{name}.md": "\n\n".join([f"# {title}", warning, introduction, *blocks]) + "\n"
        for name, (title, introduction, blocks) in contents.items()
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
