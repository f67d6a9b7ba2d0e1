"""Adapters that read each kind of source into the neutral record."""
