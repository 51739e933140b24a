"""From a call of `fit` to its result: one driver, its solvers, and all that watches a run."""
