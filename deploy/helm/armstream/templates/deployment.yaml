{{- /* The schema registry's credentials join Kafka's, for the workers alone. */}}
{{- $login := dict "Values" (deepCopy .Values) }}
{{- range $name, $secret := .Values.schemaRegistry.credentials }}
  {{- $_ := set $login.Values.kafka.credentials (printf "schemaRegistry%s" (title $name)) $secret }}
{{- end }}
{{- /* Workers of two releases must never run together. Only the cluster knows which one runs. */}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "armstream.name" .) }}
{{- $liveVersion := dig "metadata" "labels" "app.kubernetes.io/version" "" $live }}
{{- $liveImage := dig "spec" "template" "spec" "containers" (list dict) $live | first | dig "image" "" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "armstream.metadata" (dict "root" .) | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ include "armstream.workers" (dict "root" . "key" "replicas" "count" .Values.replicas) }}
  {{- end }}
  minReadySeconds: 10
  strategy:
    {{- if and (eq $liveVersion .Chart.AppVersion) (eq $liveImage (include "armstream.image" .)) }}
    # One at a time, and long enough apart for the slots that moved to be restored.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "armstream.workerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "armstream.workerSelector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "armstream.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- include "armstream.spread" (dict "root" . "selector" (include "armstream.workerSelector" .)) | nindent 6 }}
      containers:
        - name: worker
          {{- include "armstream.container" . | nindent 10 }}
          command: [armstream]
          args: {{ prepend .Values.extraArgs "worker" | toJson }}
          env:
            - {name: ARMSTREAM_HTTP_HOST, value: {{ quote .Values.http.host }}}
            - {name: ARMSTREAM_HTTP_PORT, value: {{ int .Values.http.port | quote }}}
            {{- range $option, $value := .Values.worker }}
            {{- /* toJson, because Helm prints the number 2000000 as 2e+06. */}}
            - {name: ARMSTREAM_{{ snakecase $option | upper }}, value: {{ toJson $value | trimAll "\"" | quote }}}
            {{- end }}
            {{- with .Values.schemaRegistry.url }}
            - {name: ARMSTREAM_SCHEMA_REGISTRY, value: {{ quote . }}}
            {{- end }}
            {{- include "armstream.env" $login | nindent 12 }}
          ports:
            - {name: http, containerPort: {{ int .Values.http.port }}}
          {{- include "armstream.probes" (dict "root" . "port" "http") | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts: {{- include "armstream.mounts" $login | nindent 12 }}
      volumes: {{- include "armstream.volumes" $login | nindent 8 }}
