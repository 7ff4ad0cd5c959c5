"""Arms with features, and rankings, beside Vowpal Wabbit: `python -m benchmarks.rankings`."""
