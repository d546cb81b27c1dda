import gc
import platform
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import TypingError, njit
from numpy.testing import assert_array_equal

from fastml import SVC
from fastml._jit import decorators
from fastml._jit.disk_cache import DiskCache
from fastml._jit.pipeline import Pipeline
from tests.support import ROOT, blobs, fails, run_python

ESTIMATORS = [
    "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SVCCV", "SVRCV", "LinearSVC", "LinearSVR",
    "GDRegressor", "Perceptron",
]  # fmt: skip
COUNT_COMPILATIONS = """
    from numba.core import event
    from fastml import SVC
    from tests.support import blobs
    with event.install_recorder("numba:compile") as recorder:
        X, y = blobs(900, 3)
        SVC().fit(X, y).predict(X)
    print(len(recorder.buffer))
"""


def test_second_process_compiles_nothing():
    X, y = blobs(900, 3)
    SVC().fit(X, y).predict(X)
    assert int(run_python(COUNT_COMPILATIONS)) == 0


def test_cached_loops_run_and_raise_without_numbas_compiler():
    code = """
        import sys
        import numpy as np
        import fastml
        from fastml._kernels.points import Formula, kernel_values
        print(fastml.gram([[1.0, 2.0]], kernel="linear")[0, 0])
        try:
            kernel_values(Formula(0, 99, 1.0, 0.0, 1), np.ones((1, 2)), np.ones((1, 2)))
        except NotImplementedError:
            print("numba.np.linalg" in sys.modules)
    """
    run_python(code)
    assert run_python(code).split() == ["5.0", "False"]


def test_editing_a_callee_invalidates_the_cache(tmp_path):
    shutil.copytree(
        ROOT / "fastml", tmp_path / "fastml", ignore=shutil.ignore_patterns("__pycache__")
    )
    loops = tmp_path / "fastml"
    header = "from fastml._jit.decorators import helper, native\n"
    (loops / "_dual" / "_loops" / "caller.py").write_text(
        f"{header}from fastml._kernels._loops.callee import inner\n"
        "@native\ndef outer(): return inner()"
    )
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from fastml._dual._loops.caller import outer
        print(outer())
    """
    for value in 1, 20:
        (loops / "_kernels" / "_loops" / "callee.py").write_text(
            f"{header}@helper\ndef inner(): return {value}"
        )
        assert int(run_python(code, NUMBA_CACHE_DIR=str(tmp_path / "cache"))) == value
    assert list((tmp_path / "cache").rglob("*.nbc"))


def test_every_entry_point_refuses_to_run_uncompiled(tmp_path):
    (tmp_path / "rows").write_text("1 1:2\n-1 1:3\n")
    code = f"""
        import contextlib, os, sys, fastml
        from fastml._cli.main import main
        from tests.support import blobs
        os.chdir({str(tmp_path)!r})
        X, y = blobs(60)
        def attempt(call, *arguments):
            try:
                call(*arguments)
            except ImportError as error:
                print(error)
        for name in {ESTIMATORS}:
            attempt(getattr(fastml, name)().fit, X, y)
        attempt(fastml.gram, X)
        attempt(fastml.load_svmlight_file, "rows")
        attempt(fastml.dump_svmlight_file, X, y, "written")
        with contextlib.redirect_stderr(sys.stdout):
            main(["svm-train", "rows"])
    """
    lines = run_python(code, NUMBA_DISABLE_JIT="1").splitlines()
    assert ["Unset NUMBA_DISABLE_JIT" in line for line in lines] == [True] * (len(ESTIMATORS) + 4)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 targets")
def test_other_vector_width_on_a_processor_without_fused_multiply_add(tmp_path):
    """The width meant for AVX-512, or for everything else, compiled for plain SSE2."""
    code = """
        import numba.core.codegen as codegen
        wide_here = "+avx512f" in codegen.get_host_cpu_features()
        from fastml._jit import simd
        simd.VECTOR_BYTES = 64 if wide_here else 128
        from fastml import SVC
        from tests.support import blobs, kkt_gap, text_like
        from sklearn import svm
        for X, y in blobs(1500, 3), text_like(700, 500, 10):
            model = SVC().fit(X, y)
            agreement = (model.predict(X) == svm.SVC().fit(X, y).predict(X)).mean()
            print(kkt_gap(model, X, y) <= 1e-3 and agreement > 0.997)
    """
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code, **generic).split() == ["True", "True"]


def test_the_tiles_compile_for_arm(tmp_path):
    code = """
        import llvmlite.binding as llvm
        import fastml
        from fastml._kernels._loops.dense import shared_sweep as sweep
        fastml.gram([[1.0, 2.0]])
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine()
        module = llvm.parse_assembly(sweep.inspect_llvm(sweep.signatures[0]))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        print("fmla" in machine.emit_assembly(module))
    """
    assert run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path)) == "True\n"


def test_the_cache_key_covers_all_that_a_loop_imports():
    for package, called in decorators._CALLS_INTO.items():
        sources = [path.read_text() for path in (ROOT / "fastml" / package / "_loops").glob("*.py")]
        imported = set(
            re.findall(r"from fastml\.(\S+?(?:\._loops)?)[. ](?!_loops)", "".join(sources))
        )
        assert "_jit" in imported
        imported.discard("_arrays")  # for annotations; it has no compiled code
        assert imported <= {
            "_jit",
            *(f"{name}._loops" for name in (*decorators._CALLED_BY_ALL, package, *called)),
        }


def test_the_compile_command_needs_a_writable_cache(monkeypatch):
    monkeypatch.setattr(DiskCache, "is_writable", False)
    assert "NUMBA_CACHE_DIR" in fails("compile")


@pytest.mark.parametrize("collecting", [True, False])
def test_a_failed_compilation_leaves_the_garbage_collector_as_it_was(collecting):
    broken = decorators.helper(lambda x: x.no_such_field)
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(TypingError):
            broken.compile("(float64,)")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


@njit(pipeline_class=Pipeline)
def _extremes(a, b, c):
    return min(a, b), max(a, b), int(c)


@given(*[st.integers(-99, 99) | st.floats(width=32)] * 2, st.floats(-1e9, 1e9))
def test_compiled_min_max_and_int_are_pythons(a, b, c):
    assert_array_equal(_extremes(a, b, c), (min(a, b), max(a, b), int(c)))


def test_the_compile_command_reaches_every_loop_that_python_calls():
    code = """
        import pkgutil, fastml
        from numba.extending import is_jitted
        from fastml._cli.compilation import fill_cache
        fill_cache()
        names = [module.name for module in pkgutil.walk_packages(fastml.__path__, "fastml.")]
        modules = [pkgutil.resolve_name(name) for name in names if "._loops." in name]
        loops = {loop for module in modules for loop in filter(is_jitted, vars(module).values())}
        loops = [loop for loop in loops if loop.targetoptions.get("nogil")]
        print(len(loops) > 50, [loop.__qualname__ for loop in loops if not loop.signatures])
    """
    assert run_python(code, seconds=900).splitlines()[-1] == "True []"
