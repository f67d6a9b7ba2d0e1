"""Problems in, notifications out. All sending is done by a short-lived process, and only it loads apprise."""
