"""Reach Kafka from a command or an application: logins, and the calls into kafka-python."""
