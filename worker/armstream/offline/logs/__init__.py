"""Read logs of past decisions."""
