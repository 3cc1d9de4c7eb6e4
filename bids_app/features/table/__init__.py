"""Columns of the subjects' tables as features, alone or beside the brain."""
