{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- if not (or $server.keys $server.noAuth) }}
{{- fail "the server needs server.keys, or server.noAuth to let in anyone who can reach it" }}
{{- end }}
{{- $selector := include "armstream.serverSelector" . }}
{{- $login := dict "Values" (mergeOverwrite (deepCopy .Values) (dict "kafka" (pick $server "credentials"))) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "armstream.metadata" (dict "root" . "suffix" "server") | nindent 2 }}
spec:
  replicas: {{ int $server.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (fromYaml $selector) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "armstream.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.terminationGracePeriodSeconds $server.drainSeconds }}
      {{- include "armstream.spread" (dict "root" . "selector" $selector) | nindent 6 }}
      containers:
        - name: server
          {{- include "armstream.container" . | nindent 10 }}
          command: [armstream]
          args: {{ prepend $server.extraArgs "serve" | toJson }}
          env:
            - {name: ARMSTREAM_HTTP_HOST, value: {{ quote .Values.http.host }}}
            - {name: ARMSTREAM_HTTP_PORT, value: {{ int $server.port | quote }}}
            - {name: ARMSTREAM_DRAIN_SECONDS, value: {{ int $server.drainSeconds | quote }}}
            - {name: ARMSTREAM_NO_AUTH, value: {{ quote $server.noAuth }}}
            # Of the Service's names, only this one could also be a public name.
            - {name: ARMSTREAM_ALLOWED_HOSTS, value: {{ printf "%s-server.%s" (include "armstream.name" .) .Release.Namespace | quote }}}
            {{- range $kind, $secret := $server.keys }}
            - {name: ARMSTREAM_{{ upper $kind }}_KEYS, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
            {{- end }}
            {{- include "armstream.env" $login | nindent 12 }}
          # Not `http`: the network policy opens the port of that name to scrapes.
          ports:
            - {name: api, containerPort: {{ int $server.port }}}
          {{- include "armstream.probes" (dict "root" . "port" "api") | nindent 10 }}
          resources: {{- toYaml $server.resources | nindent 12 }}
          volumeMounts: {{- include "armstream.mounts" $login | nindent 12 }}
      volumes: {{- include "armstream.volumes" $login | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "armstream.metadata" (dict "root" . "suffix" "server") | nindent 2 }}
spec:
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: http, port: {{ int $server.port }}, targetPort: api}
{{- end }}
