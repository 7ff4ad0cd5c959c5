"""Every record of the internal topics, and its version."""
