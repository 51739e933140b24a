"""How the host cuts a run of steps into calls of the compiled loop."""

import time
from collections.abc import Iterator

from jaxnn.runtime.processes import ProcessGroup

SECONDS_A_CALL = 0.6  # Python sees Ctrl-C, and the progress bar moves, only between calls
MOST_STEPS_A_CALL = 2**18  # the room for their losses


class Pacer:
    """Cuts steps into calls that each take up to about `SECONDS_A_CALL`."""

    def __init__(self, processes: ProcessGroup, seconds_a_step: float) -> None:
        """`seconds_a_step` is a cautious guess, for the first call."""
        self.processes, self.steps_a_call = processes, _steps_for(seconds_a_step)

    def spans(self, steps: range) -> Iterator[tuple[int, int]]:
        """The caller must wait for each span's result before it asks for the next."""
        start = steps.start
        self.processes.meet()
        while start < steps.stop:
            stop, began = min(steps.stop, start + self.steps_a_call), time.perf_counter()
            yield start, stop
            own = _steps_for((time.perf_counter() - began) / (stop - start))
            self.steps_a_call = min(self.processes.share(own))  # all must make the same calls
            start = stop


def _steps_for(seconds_a_step: float) -> int:
    return min(MOST_STEPS_A_CALL, 1 + int(SECONDS_A_CALL / max(seconds_a_step, 1e-9)))
