import gc
import os
from pathlib import Path

# The tests are bound by compile time, not run time. A few that start processes drop these.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_parallel_codegen_split_count=1",
)
# Else the first of the parallel workers would take most of a GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
# Its idle threads spin, on cores that the other workers need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import hypothesis
import jax
import pytest
from support import compilations

# JAX's caches grow so large that each full collection takes about half a second.
gc.set_threshold(20_000)
# Writing pytest's deep stack into every operation takes about 4% of the time.
jax.config.update("jax_traceback_in_locations_limit", 0)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in one worker, where they share compilations, unless they name a group."""
    for item in items:
        if item.get_closest_marker("xdist_group") is None:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def compiled():
    with compilations("backend_compile") as programs:
        yield programs


@pytest.fixture(scope="module", autouse=True)
def bounded_caches(compiled):
    """JAX keeps every program, which would come to about 4 GB in each of two workers."""
    yield
    if len(compiled) > 250:
        compiled.clear()
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def public_data():
    """The folder of real files that other tools wrote."""
    folder = os.environ.get("DELUCA_LITE_DATA")
    if not folder:
        pytest.skip("DELUCA_LITE_DATA does not name a folder of public data files")
    return Path(folder)
