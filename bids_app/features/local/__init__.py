"""ALFF and ReHo, the local measures of resting activity, as XCP-D writes them."""
