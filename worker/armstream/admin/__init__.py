"""Change a deployment: its topics, and the definitions of its experiments and sources."""
