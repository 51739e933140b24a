"""Where and how compiled code runs: devices, processes, threads, signals and compiling."""
