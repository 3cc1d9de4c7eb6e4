"""Features that were passed in from Python, and have no files."""
