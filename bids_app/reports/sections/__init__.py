"""What the pages show: each function turns written results into figures and tables."""
