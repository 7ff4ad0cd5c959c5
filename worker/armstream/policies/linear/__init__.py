"""The regressions behind `kernel-ucb`."""
