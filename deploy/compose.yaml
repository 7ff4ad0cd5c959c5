# A trial stack on one machine: docker compose -f deploy/compose.yaml up --build
# Grafana is then on localhost:3000. Nothing has a password, so ports open on 127.0.0.1 only.
name: armstream

x-armstream: &armstream
  build: {context: .., dockerfile: deploy/Dockerfile}
  env_file:
    - compose/armstream.env
    - {path: compose/local.env, required: false}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure
  depends_on:
    topics: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 0
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The traffic never ends, and a week of it would fill a laptop's disk.
      KAFKA_LOG_ROLL_HOURS: 1
      KAFKA_LOG_RETENTION_HOURS: 2
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      retries: 10

  topics:
    <<: *armstream
    command: [topics, --partitions=4]
    depends_on:
      kafka: {condition: service_healthy}

  worker-1: &worker
    <<: *armstream
    command: [worker]
  worker-2: *worker

  server:
    <<: *armstream
    command: [serve, --no-auth]
    ports: ["127.0.0.1:8080:8080"]

  # Three policies race on the same five arms. The holdout gets the first, which is not the best.
  traffic:
    <<: *armstream
    command:
      - traffic
      - --endless
      - --experiment=race
      - --means=0.5,0.6,0.55,0.4,0.3
      - --policy=epsilon-greedy
      - --policy=thompson
      - --policy=ucb
      - --rate=50
      - --window=3s
      - --holdout=0.05

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/armstream/rules:/etc/prometheus/rules:ro

  grafana:
    image: grafana/grafana:12.3.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/regret.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/armstream.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/armstream.yaml:ro
      - ./helm/armstream/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
