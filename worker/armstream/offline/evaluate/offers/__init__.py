"""Evaluate with items, rankings, or arms that bring names or features."""
