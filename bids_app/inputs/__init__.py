"""BIDS discovery and readers for images, events, confounds, phenotypes and atlases."""
