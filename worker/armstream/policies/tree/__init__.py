"""The trees behind `ucb-tree`."""
