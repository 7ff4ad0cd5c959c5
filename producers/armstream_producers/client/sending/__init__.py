"""A record's way to Kafka: the buffer, and the thread that hands it to the producer."""
