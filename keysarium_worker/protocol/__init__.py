"""The folder as data. Nothing here imports pydantic, so that short commands start quickly."""
