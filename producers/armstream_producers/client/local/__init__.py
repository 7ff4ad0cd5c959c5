"""Deciding in the application: follow the workers' models, and call their `decide()`."""
