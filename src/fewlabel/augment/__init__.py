"""Random transforms of whole batches, on the batch's device."""
