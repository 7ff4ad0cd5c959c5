"""The client for an application's unit tests: the same code, with lists in place of Kafka."""
