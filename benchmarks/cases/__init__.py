"""One module per subject, each with `measure(scratch: Path) -> list[Row]`."""
