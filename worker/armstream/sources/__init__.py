"""Turn the records of a topic that exists already into armstream's own rewards and contexts.

`decoding` reads a record in its format, with a schema from `registry`. `mapping` then picks the
event's fields out of it. Reading the topic itself is the job of `runtime/sources`.
"""
