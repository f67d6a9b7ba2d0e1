"""Which worker types exist, and what each accepts."""
