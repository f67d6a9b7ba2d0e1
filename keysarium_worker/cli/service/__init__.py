"""Running the daemon as a service of the user: under systemd, or launchd on macOS."""
