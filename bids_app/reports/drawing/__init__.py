"""Charts and brain pictures as SVG text, straight from arrays."""
