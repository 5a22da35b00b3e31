"""A compiler for users' functions that selects by a mask without branching.

Importing it loads the whole of numba's compiler, which a run from the cache never needs.
"""

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions, find_callname, get_definition, guard
from numba.core.untyped_passes import IRProcessing
from numba.extending import overload

_CONDITIONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_CONDITIONS += (operator.and_, operator.or_, operator.invert)  # type: ignore[assignment]


def _selected(values: Any, mask: Any, only_summed: bool) -> Any:
    """What is `only_summed` may have zeros in place of the values that are left out, which vectorises."""
    return values[mask]


@overload(_selected, jit_options={"boundscheck": False})
def _compiled_selected(values, mask, only_summed):  # type: ignore[no-untyped-def]
    def without_branches(values, mask, only_summed):  # type: ignore[no-untyped-def]
        if len(mask) != len(values):
            raise IndexError("the mask has another length")
        kept, count = np.empty(len(values), values.dtype), np.uint64(0)
        if only_summed:
            for place in range(len(values)):
                value = values[place]
                kept[place] = value if mask[place] else zero
            return kept
        for place in range(len(values)):
            kept[count] = values[place]
            count += np.uint64(mask[place])
        return kept[:count]

    if not _is_masked_series(values, mask):
        return None
    zero = values.dtype(0)
    return without_branches


@overload(_selected, jit_options={"boundscheck": True})
def _compiled_item(values, mask, only_summed):  # type: ignore[no-untyped-def]
    """For an index that only looked like a mask."""
    return None if _is_masked_series(values, mask) else lambda values, mask, only_summed: values[mask]


def _is_masked_series(values: Any, mask: Any) -> bool:
    are_series = all(isinstance(each, types.Array) and each.ndim == 1 for each in (values, mask))
    return are_series and mask.dtype == types.boolean


def _is_condition(definition: Any) -> bool:
    return getattr(definition, "op", None) in ("binop", "unary") and definition.fn in _CONDITIONS


def _is_only_summed(code: Any, selected: Any) -> bool:
    """Whether a variable's every use is `selected.sum()` or `np.sum(selected)`."""

    def sums(statement: Any) -> bool:
        use: Any = getattr(statement, "value", None)
        if getattr(use, "op", None) == "call":
            return guard(find_callname, code, use) == ("sum", "numpy") and len(use.list_vars()) == 2
        return getattr(use, "op", None) == "getattr" and use.attr == "sum"

    statements = (statement for block in code.blocks.values() for statement in block.body)
    uses = [each for each in statements if selected.target in each.list_vars() and each is not selected]
    return all(map(sums, uses))


@register_pass(mutates_CFG=False, analysis_only=False)
class _SelectWithoutBranches(FunctionPass):
    """Numba's own `returns[returns < 0]` branches on each value, which a CPU cannot predict."""

    _name = "wfo_dist_select_without_branches"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        for block in code.blocks.values():
            for statement in list(block.find_insts(ir.Assign)):
                item, place = statement.value, statement.loc
                if getattr(item, "op", None) != "getitem":
                    continue
                if _is_condition(guard(get_definition, code, item.index)):
                    name, flag = (block.scope.redefine(each, place) for each in ("$selected", "$summed"))
                    at = block.body.index(statement)
                    block.body[at:at] = [
                        ir.Assign(ir.Global("selected", _selected, place), name, place),
                        ir.Assign(ir.Const(_is_only_summed(code, statement), place), flag, place),
                    ]
                    statement.value = ir.Expr.call(name, [item.value, item.index, flag], (), place)
        code._definitions = build_definitions(code.blocks)
        return True


class MaskCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_SelectWithoutBranches, IRProcessing)
        passes.finalize()
        return [passes]
