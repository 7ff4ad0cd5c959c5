"""A model for each item: its regret, and what a million items cost."""
