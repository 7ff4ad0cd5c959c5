"""The console: read-only pages, rendered on the server from the snapshots in Kafka."""
