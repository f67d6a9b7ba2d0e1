"""One package per built-in worker type. The daemon may import a package's `__init__`, so that stays light."""
