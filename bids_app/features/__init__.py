"""Feature computations: arrays in, arrays out."""
