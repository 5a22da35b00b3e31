"""LLVM's work on a kernel, cut to what the kernel needs, so that a first run compiles sooner."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.runtime import rtsys

# Numba compiles `**` and the like once a process, with the first caller's `fastmath`. That may be a user's
# function, so kernels keep their own, by whether they may reorder their arithmetic.
_subroutines: dict[bool, dict[Any, Any]] = {False: {}, True: {}}
_ENVIRONMENT = re.compile(r"_ZN\d+NumbaEnv")


@contextmanager
def kernel_libraries(context: Any, may_reorder: bool) -> Iterator[None]:
    rtsys.initialize(context)  # Its library is called, though not from Python.
    codegen = context.codegen()
    usual = codegen.create_library, context.cached_internal_func
    codegen.create_library = partial(_KernelLibrary, codegen)
    context.cached_internal_func = _subroutines[may_reorder]
    try:
        yield
    finally:
        codegen.create_library, context.cached_internal_func = usual


class _KernelLibrary(JITCodeLibrary):
    """Makes machine code only for what Python calls. A helper's is never run, since its callers inline it."""

    _is_called = False

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks the arguments, but is the larger part of most kernels.
            self._is_called = True
            for function in module.functions:
                for attribute in () if function.is_declaration else ("noinline", "optnone"):
                    function.attributes.discard("alwaysinline")
                    function.attributes.add(attribute)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        if self._is_called:
            super()._optimize_final_module()
        else:  # This only inlines. Loops are vectorised once, in the kernel.
            passes, builder = self._codegen._module_pass_manager(loop_vectorize=False, opt=0, cost="cheap")
            passes.run(self._final_module, builder)

    def _optimize_functions(self, module: Any) -> None:
        """Numba sets up its passes for each function that is only declared, too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        if not self._is_called:
            # Callers link the module as it is. Numba needs an address for each environment, so only those are built.
            self._finalized = True
            names = [each.name for each in self._get_module_for_linking().global_variables]
            stub = self._codegen._create_empty_module(self.name)
            for name in filter(_ENVIRONMENT.match, names):
                variable = ir.GlobalVariable(stub, ir.IntType(8).as_pointer(), name)
                variable.linkage, variable.initializer = "common", variable.value_type(None)
            self._final_module = llvm.parse_assembly(str(stub))
        super()._finalize_final_module()
