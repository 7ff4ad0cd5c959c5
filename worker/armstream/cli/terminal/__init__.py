"""Write to a terminal, and answer its signals."""
