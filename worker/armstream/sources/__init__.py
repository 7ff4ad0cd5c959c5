"""Turn the records of a topic that exists already into armstream's own rewards and contexts.

`decoding` reads a record in one of the `formats`, with a schema from `registry`. `mapping` passes
over the `changes` that only repeat a database's row, picks the event's fields with `expressions`,
and checks their `values`. Reading the topic itself is the job of `runtime/sources`.
"""
