"""How the host cuts a run of steps into calls of the compiled loop."""

import time
from collections.abc import Iterator

from jaxnn.runtime.processes import ProcessGroup

SECONDS_A_CALL = 0.6  # Python sees Ctrl-C, and the progress bar moves, only between calls
MOST_STEPS_A_CALL = 2**18  # the room for their losses


class Pacer:
    """Cuts steps into calls that each take up to about `SECONDS_A_CALL`."""

    def __init__(self, processes: ProcessGroup) -> None:
        self.processes = processes
        self.steps_a_call = 1  # until a call has been timed

    def spans(self, steps: range) -> Iterator[tuple[int, int]]:
        """The caller must wait for each span's result before it asks for the next."""
        start = steps.start
        self.processes.meet()
        while start < steps.stop:
            stop, began = min(steps.stop, start + self.steps_a_call), time.perf_counter()
            yield start, stop
            steps_a_second = (stop - start) / max(time.perf_counter() - began, 1e-6)
            own = min(MOST_STEPS_A_CALL, 1 + int(steps_a_second * SECONDS_A_CALL))
            self.steps_a_call = min(self.processes.share(own))  # all must make the same calls
            start = stop
