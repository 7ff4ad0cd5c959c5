"""From outcomes to the next snapshot of each model."""
