"""Pure functions from a session to what is thought of it."""
