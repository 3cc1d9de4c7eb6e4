"""Methods-text templates and their references."""
