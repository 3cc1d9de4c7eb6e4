"""Learners, and scikit-learn estimators over the same solvers: arrays in, arrays out."""
