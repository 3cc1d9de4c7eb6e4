"""The analysis levels: read, compute, write."""
