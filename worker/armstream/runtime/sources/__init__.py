"""Read the topics that sources name.

A worker has a `Watch` on each source, which finds how far all slots have read it. A slot has a
`Reader` of its own partitions, which fetches and maps in the background, on its own connection.
So a step only takes what is ready, and a source that is stuck holds up nothing else.
"""
