"""`make bench` and `make soak`."""
