"""Cohort, contract, split, store and batches."""
