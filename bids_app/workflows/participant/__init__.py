"""Participant level: features, one subject at a time."""
