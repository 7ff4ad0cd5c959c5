"""Play simulated worlds against policies, with no Kafka."""
