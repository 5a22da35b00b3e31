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
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.untyped_passes import IRProcessing
from numba.extending import overload

_CONDITIONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_CONDITIONS += (operator.and_, operator.or_, operator.invert)  # type: ignore[assignment]


def _selected(values: Any, mask: Any) -> Any:
    return values[mask]


@overload(_selected, jit_options={"boundscheck": False})
def _compiled_selected(values, mask):  # type: ignore[no-untyped-def]
    def without_branches(values, mask):  # type: ignore[no-untyped-def]
        if len(mask) != len(values):
            raise IndexError("the mask has another length")
        kept, count = np.empty(len(values), values.dtype), np.uint64(0)
        for place in range(len(values)):
            kept[count] = values[place]
            count += np.uint64(mask[place])
        return kept[:count]

    are_series = all(isinstance(each, types.Array) and each.ndim == 1 for each in (values, mask))
    return without_branches if are_series and mask.dtype == types.boolean else None


@overload(_selected, jit_options={"boundscheck": True})
def _compiled_item(values, mask):  # type: ignore[no-untyped-def]
    """For an index that only looked like a mask."""
    return None if _compiled_selected(values, mask) else lambda values, mask: values[mask]


def _is_condition(definition: Any) -> bool:
    return getattr(definition, "op", None) in ("binop", "unary") and definition.fn in _CONDITIONS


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
                    name = block.scope.redefine("$selected", place)
                    loading = ir.Assign(ir.Global("selected", _selected, place), name, place)
                    block.body.insert(block.body.index(statement), loading)
                    statement.value = ir.Expr.call(name, [item.value, item.index], (), place)
        code._definitions = build_definitions(code.blocks)
        return True


class MaskCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_SelectWithoutBranches, IRProcessing)
        passes.finalize()
        return [passes]
