"""A function's code, without what cannot change its results: comments, docstrings, layout and place."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from types import CodeType
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.Lambda)
_IGNORED_FIELDS = {"decorator_list", "type_comment", "kind", "ctx", "returns", "annotation", "is_lazy"}
_SWALLOW_NOTHING = {"errstate", "catch_warnings", "option_context"}  # In a `with`


def describe_code(code: CodeType) -> Any:
    """The function's syntax tree if its source is at hand and is what was compiled, else its bytecode."""
    path = Path(code.co_filename)
    is_file = path.is_file()
    text = path.read_bytes() if is_file else "".join(linecache.getlines(code.co_filename))
    name, line = code.co_name, code.co_firstlineno
    for statement, compiled in _statements(text):
        nodes = [node for node in ast.walk(statement) if _starts(node) == (name, line)]
        for whole in compiled if nodes else ():
            twins = [
                other for other in nested_code(whole) if (other.co_name, other.co_firstlineno) == (name, line)
            ]
            # The file may have been edited since it was imported, and several lambdas may share a line.
            matches = [_bytecode(twin) == _bytecode(code) for twin in twins]
            if any(matches):
                return [
                    matches.index(True) if len(nodes) > 1 else 0,
                    [_tree(node, top=True) for node in nodes],
                ]
    return _bytecode(code)


def line_of_handler(code: CodeType) -> int | None:
    """Of the first `except` or `finally`, or of a `with` that may swallow an exception."""
    may_swallow = "suppress" in code.co_names or _SWALLOW_NOTHING.isdisjoint(code.co_names)
    for entry, step in pairwise(dis.get_instructions(code) if code.co_exceptiontable else ()):
        if entry.opname == "PUSH_EXC_INFO" and (step.opname != "WITH_EXCEPT_START" or may_swallow):
            return (step.positions and step.positions.lineno) or code.co_firstlineno
    return None


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@lru_cache(maxsize=32)
def _statements(text: str | bytes) -> list[tuple[ast.stmt, list[CodeType]]]:
    """Each statement that defines a function, compiled with its file and, as notebooks do it, alone."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            whole = compile(tree, "", "exec", dont_inherit=True)
            futures = [node for node in tree.body if getattr(node, "module", "") == "__future__"]
            return [
                (node, [whole, compile(ast.Module([*futures, node], []), "", "exec", dont_inherit=True)])
                for node in tree.body
                if any(isinstance(inner, _DEFINITIONS) for inner in ast.walk(node))
            ]
    except (SyntaxError, ValueError):
        return []


def _starts(node: ast.AST) -> tuple[str, int] | None:
    if isinstance(node, ast.FunctionDef):
        return node.name, node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return ("<lambda>", node.lineno) if isinstance(node, ast.Lambda) else None


def _tree(node: Any, top: bool = False) -> Any:
    """Empty fields are left out, because each version of Python adds some."""
    if isinstance(node, list):
        return [_tree(part) for part in node if not _is_idle(part)]
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if not isinstance(node, ast.AST):
        return node
    # The outermost function's decorators are followed as objects; those within it are only syntax.
    ignored = _IGNORED_FIELDS | {"name"} if top else _IGNORED_FIELDS - {"decorator_list"}
    fields = {name: _tree(value) for name, value in ast.iter_fields(node) if name not in ignored}
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in fields["values"] if part != "''"]
    return [type(node).__name__, {name: value for name, value in fields.items() if value not in (None, [])}]


def _is_idle(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _bytecode(code: CodeType) -> Any:
    constants = [_constant(constant) for constant in code.co_consts]
    names = [code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount]
    return [code.co_code, code.co_exceptiontable, names, constants]


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return _bytecode(value)
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
