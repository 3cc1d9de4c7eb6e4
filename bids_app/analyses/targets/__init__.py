"""Many targets, predicted from the same features on the same folds."""
