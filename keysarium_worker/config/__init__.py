"""worker.toml as typed settings."""
