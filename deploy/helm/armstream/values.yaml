image:
  # No image is published: build deploy/Dockerfile, push it, and name it here.
  repository: armstream
  tag: ""  # empty: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# Workers. More than `slots` would stand idle, so that is refused.
replicas: 2
# The units of work, and so the most workers that can be busy. Fixed once the topics exist.
slots: 12

kafka:
  brokers: kafka:9092
  prefix: armstream
  # Other names for contexts, rewards, decisions, outcomes and deadLetters.
  topics: {}
  securityProtocol: PLAINTEXT  # or SSL, SASL_PLAINTEXT, SASL_SSL
  saslMechanism: PLAIN  # or SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER, AWS_MSK_IAM
  # For OAUTHBEARER: tokenUrl, and perhaps scope and extensions (name=value, with commas).
  oauth: {}
  # For AWS_MSK_IAM, if the brokers' names do not show it. The role is serviceAccountName's.
  awsRegion: ""
  # Any of saslUsername, saslPassword, saslOauthClientId, saslOauthClientSecret, sslCa, sslCert,
  # sslKey and sslKeyPassword, each as {name: SECRET, key: KEY}. The Secrets must exist before the
  # chart is installed.
  credentials: {}

# For sources in Avro or Protobuf. Only the workers call it.
schemaRegistry:
  url: ""
  # Any of username, password, ca, cert, key and keyPassword, each as {name: SECRET, key: KEY}.
  credentials: {}

# A Job that runs before each install and upgrade.
setup:
  # Replaces entries of kafka.credentials, so that the workers need no right to create topics.
  credentials: {}
  createTopics: true
  replicationFactor: 0  # 0: three, or as many as there are brokers
  minIsr: 0  # 0: two, with three replicas or more
  retention: ""  # of the topics that are kept by time, as in 7d; empty: as it is
  # Experiments that forget what they have learned, as a new policy, features or range demand.
  # They are reset by every upgrade that lists them, so give this with --set, for one upgrade.
  reset: []
  # Experiments that learn again from their outcomes, in place of a reset. One that has no need
  # to is left as it is, so a name may stay here.
  relearn: []
  # How long an attempt may run. Relearning reads all outcomes, and may need more. Helm itself waits
  # for 5 minutes, so raise its --timeout with this.
  deadlineSeconds: 240
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# As in an experiment file; the same Job applies them. Quote names such as "no" and "14.90".
experiments: {}
sources: {}

http:
  host: 0.0.0.0
  port: 9464

# Any of commitIntervalMs, groupTimeoutMs, maxPending, maxWaiting, stuckAfterMs and logLevel.
worker: {}
extraArgs: []  # for `armstream worker`
extraEnv: []  # for every pod

# `armstream serve`, behind a Service whose name ends in -server.
server:
  enabled: false
  replicas: 2
  port: 8080
  # `api` may decide and reward, and `read` may read results. Each is {name: SECRET, key: KEY},
  # and holds one key or several with commas.
  keys: {}
  noAuth: false  # true: with no keys, let in anyone who can reach the Service
  credentials: {}  # replaces entries of kafka.credentials
  # How long a pod that is told to stop still takes requests, while the Service forgets it.
  drainSeconds: 5
  extraArgs: []  # for `armstream serve`
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

resources:
  # A worker uses one core. There is no CPU limit, because throttling adds to latency.
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
terminationGracePeriodSeconds: 30

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Workers, and servers, are spread evenly over the values of each of these node labels.
spread:
  topologyKeys: [kubernetes.io/hostname]
  whenUnsatisfiable: ScheduleAnyway

# These apply to every pod.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}

# These apply to the workers and the servers.
podLabels: {}
podAnnotations: {}

# Needs the Prometheus Operator. Its Prometheus may pick resources by their labels.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}

# Needs the Prometheus Operator. The rules cover every release, so turn them on in one.
prometheusRule:
  enabled: false
  labels: {}
  disabledAlerts: []

# ConfigMaps for Grafana's dashboard sidecar. They too cover every release.
dashboards:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Lets in only scrapes and calls to the servers, and lets out only DNS, Kafka, the token server
# and the schema registry. An empty list of peers means any peer.
networkPolicy:
  enabled: false
  metricsFrom: []
  serverFrom: []  # if you list any, only they and those listed in metricsFrom reach the servers
  kafkaTo: []
  kafkaPorts: []  # empty: the ports in kafka.brokers
  httpTo: []  # the token server or AWS, and the schema registry

# Needs KEDA. It replaces `replicas`.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 0  # 0: as many as `slots`
  lagPerWorker: 10000  # unread contexts, or rewards
  # Each change moves slots, which then restore, so workers leave slowly.
  scaleDownAfterSeconds: 900
