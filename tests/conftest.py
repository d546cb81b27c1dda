import gc
import os

from hypothesis import settings

# The first example compiles, so no deadline; and the same examples on every run.
settings.register_profile("seeded", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("seeded")

# For the workers: idle BLAS threads would otherwise spin on each other's cores.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def pytest_collection_finish():
    gc.freeze()  # every full collection would visit all modules and tests again
