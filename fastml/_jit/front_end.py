"""From a loop's bytecode to Numba's typed form of it, by fewer steps than Numba's own passes take.

There is no static single assignment, so an assignment in a branch or a loop shares its variable's
type. This builds on Numba's private classes, which is why Numba's version has an upper bound.
"""

from collections.abc import Callable
from contextlib import suppress

from numba import types
from numba.core import interpreter
from numba.core.analysis import dead_branch_prune, rewrite_semantic_constants
from numba.core.bytecode import ByteCode
from numba.core.compiler import StateDict
from numba.core.errors import ConstantInferenceError, TypingError
from numba.core.ir import Assign, Expr, FunctionIR
from numba.core.rewrites.static_raise import RewriteConstRaises
from numba.core.typeinfer import TypeInferer, TypeVar, TypeVarMap


class _Interpreter(interpreter.Interpreter):
    def post_process(self, _: object, code: FunctionIR) -> FunctionIR:
        """The other peepholes serve `with`, `try` and dictionaries."""
        return interpreter.peep_hole_list_to_tuple(code)


def read_bytecode(state: StateDict) -> None:
    state.func_ir = code = _Interpreter(state.func_id).interpret(ByteCode(state.func_id))
    rewrite_semantic_constants(code, state.args)
    dead_branch_prune(code, state.args)
    raises = RewriteConstRaises(state)
    for label, block in code.blocks.items():
        for assignment in block.find_insts(Assign):
            if assignment.target.unversioned_name == "_":  # it takes values of any type
                assignment.target = block.scope.make_temp(assignment.loc)
            if isinstance(read := assignment.value, Expr) and read.op == "getitem":
                with suppress(ConstantInferenceError):  # a tuple's item has its place's type
                    place = code.infer_constant(read.index)
                    assignment.value = Expr.static_getitem(read.value, place, read.index, read.loc)
        if raises.match(code, block, None, None):
            code.blocks[label] = raises.apply()


class _WatchedVariables(TypeVarMap):
    seen: dict[TypeVar, types.Type | None]  # with the types that they had at first

    def __getitem__(self, name: str) -> TypeVar:
        variable = super().__getitem__(name)
        self.seen.setdefault(variable, variable.type)
        return variable


class _Constraints(list[Callable[[TypeInferer], None]]):
    """Numba would repeat all of them until none has any effect. Few have to be."""

    def __init__(self) -> None:
        self._met_with: dict[int, list[tuple[TypeVar, types.Type]]] = {}

    def propagate(self, inferer: TypeInferer) -> list[TypingError]:
        errors, variables = [], inferer.typevars
        for number, constraint in enumerate(self):
            before = self._met_with.get(number)
            if before and all(variable.type is kind for variable, kind in before):
                continue
            variables.seen = seen = dict[TypeVar, types.Type | None]()
            try:
                constraint(inferer)
            except TypingError as error:  # a later round may know more
                errors.append(TypingError(str(error), loc=getattr(constraint, "loc", None)))
            else:  # `x = f(x)` may have widened its own operand, and must then be repeated
                self._met_with[number] = [
                    (variable, variable.type if kind is None else kind)
                    for variable, kind in seen.items()
                ]
        return errors


def infer_types(state: StateDict) -> None:
    context, code = state.typingctx, state.func_ir
    inferer = TypeInferer(context, code, warnings=None)
    inferer.typevars, inferer.constraints = _WatchedVariables(), _Constraints()
    inferer.typevars.context, inferer.typevars.seen = context, {}
    with context.callstack.register(state.targetctx.target, inferer, code.func_id, state.args):
        for place, (name, kind) in enumerate(zip(code.arg_names, state.args, strict=True)):
            inferer.seed_argument(name, place, kind)
        inferer.build_constraint()
        inferer.propagate()
        state.typemap, state.return_type, state.calltypes = inferer.unify()
