"""The loop and its verbs. The daemon only admits, starts and records, so killing it harms nothing."""
