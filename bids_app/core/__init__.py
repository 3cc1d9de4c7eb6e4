"""Types, errors and registries that every layer shares."""
