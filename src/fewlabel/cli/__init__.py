"""Arguments in, a workflow called, a summary printed."""
