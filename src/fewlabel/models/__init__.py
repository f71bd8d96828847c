"""Candidates, their blend, and the saved model."""
