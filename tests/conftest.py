import gc
import os
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import threadpoolctl
from hypothesis import HealthCheck, settings

from jaxnn.data import batching, sources
from jaxnn.runtime import devices, members

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share one GPU
# The tests compile thousands of small programs, and these flags save two fifths of that time.
# XLA aborts on a flag that it does not know, so they are only for the release that was tried.
# Set XLA_FLAGS="" to compile as users do.
_FLAGS = [
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_max_isa=AVX",  # at level 0 only some kernels use FMA, and grad(max) becomes 0/0
]
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS) if jax.__version_info__ < (0, 13) else "")
# For the tests that run themselves in a child process.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")  # a GPU would use TF32
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # lowering is quicker without the call stacks
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(50_000)  # tracing makes millions of objects

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles something."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def gpu(monkeypatch):
    """Have jaxnn take the device for a GPU, so that the code meant for one runs."""
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    monkeypatch.setattr(devices, "_default_device", lambda: device)
    return device


@pytest.fixture
def little_memory(monkeypatch):
    """Make every memory-mapped file count as large, and be read in many chunks."""
    monkeypatch.setattr(sources, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(batching, "CHUNK_BYTES", 2**13)
    monkeypatch.setattr(batching, "RUNS_A_CHUNK", 32)


@pytest.fixture
def loop_calls(monkeypatch):
    """Gains the arguments of each call of the training loop, after running its `before`."""

    class Calls(list):
        def before(self):
            pass

    def watched(function, hardware, shared, stacked, **options):
        if function.__name__ == "train_steps":
            calls.append((function, shared, stacked))
            calls.before()
        return for_each(function, hardware, shared, stacked, **options)

    calls, for_each = Calls(), members.for_each
    monkeypatch.setattr(members, "for_each", watched)
    return calls


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    with threadpoolctl.threadpool_limits(1, "blas"):  # the workers have taken the other cores
        yield


@pytest.fixture(autouse=True, scope="module")
def _quick_compiling(request):
    """The training loop sets its own level of optimisation, which pays only if it runs for long."""
    with pytest.MonkeyPatch.context() as patch:
        is_wanted = "optimization_level=0" in os.environ["XLA_FLAGS"]
        if is_wanted and not request.node.get_closest_marker("optimised"):
            patch.setitem(devices.OPTIONS["cpu"], "xla_backend_optimization_level", 0)
        yield


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_code():
    # Thousands of programs in one process would use up Linux's count of memory maps.
    yield
    jax.clear_caches()
