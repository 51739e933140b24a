"""JAX's threads do not survive a fork, so in the child a computation would wait for ever."""

import os

_started_before_fork = _is_stranded = False


def check_not_forked() -> None:
    if _is_stranded:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in such a fork. "
            'Start workers with multiprocessing.get_context("spawn"), or fork first and load the '
            "model in each worker (in Gunicorn, leave out --preload)."
        )


def _before_fork() -> None:
    global _started_before_fork
    from jax._src import xla_bridge  # JAX has no public way to ask without starting

    _started_before_fork = xla_bridge.backends_are_initialized()


def _in_child() -> None:
    global _is_stranded
    _is_stranded = _started_before_fork


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
