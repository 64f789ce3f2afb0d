"""A Numba pipeline that leaves the optimization of a subroutine to the kernels that call it.

By default, Numba optimizes each function and generates its machine code, and does both again in every
caller. With subroutines several levels deep, that repetition is a third of the compile time.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnlyLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that can be linked into a caller, but not run by itself."""

    _final_module: Any

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        # The execution engine needs the global variables, so it gets a copy whose functions it will skip.
        linkable_module = self._final_module
        self._final_module = linkable_module.clone()
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = Linkage.available_externally
        super()._finalize_final_module()
        self._final_module = linkable_module


class SubroutineCompiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _LinkOnlyLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()
