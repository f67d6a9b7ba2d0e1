"""One job's life: the processes that run it, its confinement, its signals and its final status."""
