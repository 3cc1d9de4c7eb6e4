"""File names, atomic writes, and reading results back."""
