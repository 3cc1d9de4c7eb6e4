"""Figures for the clinic: forced choice, sensitivity at a set specificity, and net benefit."""
