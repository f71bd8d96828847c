"""Finding and reading recordings, their labels, and the label sheet."""
