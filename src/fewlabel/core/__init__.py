"""Settings, errors, progress and atomic writes."""
