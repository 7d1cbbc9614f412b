"""Where work runs: threads, processes and Ray."""
