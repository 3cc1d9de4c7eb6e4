"""Connectome-based predictive modelling (Shen et al., 2017)."""
