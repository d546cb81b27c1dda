"""A shorter way through Numba's compiler, since a new install waits for it on its first fit.

Numba optimises every function twice and makes machine code of it, and then does both again within
each caller. Here only a loop that Python calls goes through LLVM, once, with its helpers linked in.
This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace

from llvmlite import binding as llvm
from numba.core import typed_passes
from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, CompileResult
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack

from fastml._jit.front_end import infer_types, read_bytecode
from fastml._jit.lowering import LoopLowering
from fastml._jit.typing_context import TypingContext


class _LoopLibrary(JITCodeLibrary):
    def add_linking_library(self, library: JITCodeLibrary) -> None:
        if library is not rtsys.library:  # which counts references
            super().add_linking_library(library)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """The hot loops are unrolled by hand, and unrolling all others takes long."""
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_unrolling = True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _HelperLibrary(_LoopLibrary):
    """It is only ever linked into its callers, so nothing in it has an address."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:  # Numba would do this to a copy
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"  # several callers may bring it along
        self._shared_module, self._finalized = self._final_module, True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _Lowering(typed_passes.NativeLowering):
    lowering_class = LoopLowering


def _on_a_deep_stack(work: Callable[..., CompileResult], given: object) -> CompileResult:
    """CPython maps memory for its frames 16 kB at a time, and unmaps it on each return.

    The compiler's recursion would cross such a border tens of thousands of times. A frame of just
    over half a megabyte gets a whole one, and leaves the rest to its callees.
    """
    return work(given)


_on_a_deep_stack.__code__ = _on_a_deep_stack.__code__.replace(co_stacksize=1 << 16)


class Pipeline(CompilerBase):
    """No loop uses closures, generators, `with`, `try`, array expressions or reference counts."""

    def _compile(self, function: Callable[..., object]) -> CompileResult:
        state = self.state
        state.func_id, state.lifted = FunctionIdentity.from_function(function), ()
        state.typingctx = TypingContext(state.typingctx)
        kind = _HelperLibrary if state.flags.no_cpython_wrapper else _LoopLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        with ConfigStack().enter(state.flags.copy()):
            read_bytecode(state)
            infer_types(state)
            _Lowering().run_pass(state)
            typed_passes.NoPythonBackend().run_pass(state)
        return state.cr

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        """The compiler makes millions of objects, which the collector would visit many times."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return _on_a_deep_stack(self._compile, function)
        finally:
            if was_collecting:
                gc.enable()
