"""The Python functions: the group level on arrays, and its features and models as objects."""
