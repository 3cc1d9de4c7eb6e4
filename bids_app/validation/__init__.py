"""Plans, the cross-validation loop, metrics and tests: arrays in, arrays out."""
