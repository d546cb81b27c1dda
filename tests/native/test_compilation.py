import platform
import shutil

import pytest

from tests.support import ROOT, run_python

COUNT_COMPILATIONS = """
    from numba.core import event
    from fastml import SVC
    from tests.support import blobs
    with event.install_recorder("numba:compile") as recorder:
        X, y = blobs(900, 3)
        SVC().fit(X, y).predict(X)
    print(len(recorder.buffer))
"""


def test_second_process_compiles_nothing(tmp_path):
    assert int(run_python(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=str(tmp_path))) > 0
    assert int(run_python(COUNT_COMPILATIONS, NUMBA_CACHE_DIR=str(tmp_path))) == 0


def test_editing_a_callee_invalidates_the_cache(tmp_path):
    shutil.copytree(
        ROOT / "fastml", tmp_path / "fastml", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        import fastml
        print(round(fastml.gram([[0.0]], [[1.0]])[0, 0], 6))
    """
    assert float(run_python(code)) == 0.367879
    tiles = tmp_path / "fastml" / "_native" / "tiles.py"
    tiles.write_text(tiles.read_text().replace("math.log2(math.e)", "1.0"))
    assert float(run_python(code)) == 0.5


def test_works_without_a_cache_folder():
    code = """
        from numba.core import caching
        caching.CacheImpl._locator_classes = []
        import fastml
        print(fastml.gram([[2.0]], kernel="linear")[0, 0])
    """
    assert float(run_python(code)) == 4


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86 targets")
def test_other_vector_width_on_a_processor_without_fused_multiply_add(tmp_path):
    """The width meant for AVX-512, or for everything else, compiled for plain SSE2."""
    code = """
        import numba.core.codegen as codegen
        wide_here = "+avx512f" in codegen.get_host_cpu_features()
        from fastml._native import vectors
        vectors.VECTOR_BYTES = 64 if wide_here else 128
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
