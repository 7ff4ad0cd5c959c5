"""From the records of a topic to contexts, rewards or refusals."""
