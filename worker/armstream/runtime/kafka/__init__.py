"""Talk to Kafka: connect, fetch, and commit transactions."""
