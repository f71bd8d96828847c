"""One file a command: the public functions."""
