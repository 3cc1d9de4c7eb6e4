"""Group level: train, validate, explain, save."""
