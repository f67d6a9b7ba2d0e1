"""Running workers on other hosts: a relay for each on the orchestrator, and nodes, which meet in Redis."""
