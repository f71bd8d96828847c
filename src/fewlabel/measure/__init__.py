"""Metrics and their patient-bootstrap intervals."""
