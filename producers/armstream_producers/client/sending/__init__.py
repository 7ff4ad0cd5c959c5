"""A record's way to Kafka: the buffer, the sender's thread, a partition's batch, the producer."""
