"""A shorter way through Numba's compiler, since a new install waits for it on its first fit.

Numba optimises every function twice and makes machine code of it, and then does both again within
each caller. Here only a loop that Python calls goes through LLVM, once, with its helpers linked in.
This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, CompileResult, DefaultPassBuilder, StateDict
from numba.core.compiler_machinery import PassManager, register_pass

from fastml._jit.lowering import LoopLowering
from fastml._jit.typing_context import TypingContext

# They serve closures, generators, `with`, `literal_unroll`, array expressions and reference
# counts, none of which a loop uses.
_NEEDLESS_PASSES = (
    untyped_passes.IRProcessing,
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.InlineOverloads,
    typed_passes.NopythonRewrites,
    typed_passes.IRLegalization,
)
_WRAPPER = "_ZN7cpython"  # how the name of the code that unpacks a loop's arguments starts


class _LoopLibrary(JITCodeLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith(_WRAPPER):  # it does little but call into Python
                function.attributes.update(("noinline", "optnone"))
        super().add_ir_module(module)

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
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name, lowering_class = "fastml_lowering", LoopLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _StripPhis(typed_passes.PreLowerStripPhis):
    """Skips working out how long each variable lives, which only reference counts need."""

    _name = "fastml_strip_phis"

    def run_pass(self, state: StateDict) -> bool:
        state.func_ir = self._strip_phi_nodes(state.func_ir)
        return True


_SHORTER_PASSES = {
    typed_passes.NativeLowering: _Lowering,
    typed_passes.PreLowerStripPhis: _StripPhis,
}


class Pipeline(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.typingctx = TypingContext(state.typingctx)
        kind = _HelperLibrary if state.flags.no_cpython_wrapper else _LoopLibrary
        state.library = kind(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [
            (_SHORTER_PASSES.get(step, step), description)
            for step, description in pipeline.passes
            if step not in _NEEDLESS_PASSES
        ]
        return [pipeline]

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        """The compiler makes millions of objects, which the collector would visit many times."""
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()
