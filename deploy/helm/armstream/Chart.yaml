apiVersion: v2
name: armstream
description: A streaming bandit worker for Kafka
type: application
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.27.0-0"
