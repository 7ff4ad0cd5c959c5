"""Windows: from a decision and its rewards to an outcome."""
