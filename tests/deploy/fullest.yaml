# Values that use every option of the chart.
image: {repository: shop/armstream, tag: "2", pullPolicy: Always, pullSecrets: [pull]}
replicas: 3
slots: 3
kafka:
  brokers: "kafka-0.kafka:9093, kafka-1.kafka:9093"
  prefix: shop
  topics:
    contexts: shop-views
    rewards: shop-clicks
    decisions: shop-picks
    outcomes: shop-results
    deadLetters: shop-rejects
  securityProtocol: SASL_SSL
  saslMechanism: SCRAM-SHA-512
  credentials:
    saslUsername: {name: kafka-user, key: username}
    saslPassword: {name: kafka-user, key: password}
    sslCa: {name: kafka-ca, key: ca.crt}
    sslCert: {name: kafka-user, key: user.crt}
    sslKey: {name: kafka-user, key: user.key}
    sslKeyPassword: {name: kafka-user, key: user.password}
setup:
  credentials:
    saslUsername: {name: kafka-operator, key: username}
    saslPassword: {name: kafka-operator, key: password}
  createTopics: true
  replicationFactor: 1
  minIsr: 1
  retention: 7d
  reset: [offer]
  relearn: [headline]
  deadlineSeconds: 100
  resources: {limits: {memory: 256Mi}}
experiments:
  headline:
    arms: ["no", "14.90", "é 😀 \"<b>\" {{ .Release.Name }}"]
    reward: {default: null, range: [0, 5000000]}
  offer:
    arms: [none, {name: xmas, from: 2026-12-01, until: 2026-12-26}]
    features: {"y": {min: 0, max: 1}, device: [phone, desktop]}
    policy: {name: ucb-tree}
    holdout: 0.05
http: {host: 0.0.0.0, port: 8080}
worker:
  commitIntervalMs: 0
  groupTimeoutMs: 6000
  maxPending: 3000000
  maxWaiting: 1000000
  stuckAfterMs: 300000
  logLevel: warning
extraArgs: [--skip-lost-input]
extraEnv: [{name: TZ, value: UTC}]
server:
  enabled: true
  replicas: 4
  port: 8000
  keys: {api: {name: http-keys, key: api}, read: {name: http-keys, key: read}}
  noAuth: false
  credentials:
    saslUsername: {name: kafka-operator, key: username}
    saslPassword: {name: kafka-operator, key: password}
  drainSeconds: 1
  extraArgs: [--timeout-ms=30000]
  resources: {limits: {memory: 512Mi}}
resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 1Gi}}
probes: {liveness: {initialDelaySeconds: 5}}
terminationGracePeriodSeconds: 45
disruptionBudget: {enabled: true, maxUnavailable: 25%}
spread:
  topologyKeys: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  whenUnsatisfiable: DoNotSchedule
podSecurityContext: {runAsUser: 1000}
serviceAccountName: default
priorityClassName: system-cluster-critical
nodeSelector: {pool: streams}
tolerations: [{key: streams, operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: near-kafka, operator: Exists}]}}
podLabels: {team: growth}
podAnnotations: {note: "a: b"}
podMonitor: {enabled: true, interval: 30s, labels: {release: monitoring}}
prometheusRule:
  enabled: true
  labels: {release: monitoring}
  disabledAlerts: [ArmstreamNoDecisions]
dashboards: {enabled: true, labels: {team: growth}, annotations: {grafana_folder: armstream}}
networkPolicy:
  enabled: true
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  serverFrom: [{podSelector: {matchLabels: {app: shop}}}]
  kafkaTo: [{podSelector: {matchLabels: {app: kafka}}}]
  kafkaPorts: [9093, 9094]
autoscaling:
  enabled: true
  minReplicas: 1
  maxReplicas: 2
  lagPerWorker: 1000000
  scaleDownAfterSeconds: 600
