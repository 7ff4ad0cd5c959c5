"""The parts of `pooled-thompson`: the rows of items, where they are kept, and their prior."""
