"""Speed beside the best peer, and the calibration study. Run `make benchmark`."""
