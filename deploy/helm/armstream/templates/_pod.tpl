{{/* What the pods of the workers, the servers and the set-up Job have in common. */}}

{{- define "armstream.pod" -}}
automountServiceAccountToken: false
# A Service called armstream-http would otherwise set ARMSTREAM_HTTP_PORT.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "armstream.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "armstream.container" -}}
image: {{ include "armstream.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* Takes `root`, and the `selector` of the pods to spread. */}}
{{- define "armstream.spread" -}}
{{- with .root.Values.spread.topologyKeys -}}
topologySpreadConstraints:
  {{- range . }}
  - topologyKey: {{ quote . }}
    maxSkew: 1
    whenUnsatisfiable: {{ $.root.Values.spread.whenUnsatisfiable }}
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- $.selector | nindent 8 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes `root`, and the name of the `port`. */}}
{{- define "armstream.probes" -}}
{{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
{{ $probe }}Probe:
  httpGet: {path: {{ $path }}, port: {{ $.port }}}
  {{- get $.root.Values.probes $probe | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{- define "armstream.env" -}}
{{- $kafka := .Values.kafka -}}
- {name: ARMSTREAM_BROKERS, value: {{ quote $kafka.brokers }}}
- {name: ARMSTREAM_PREFIX, value: {{ quote $kafka.prefix }}}
- {name: ARMSTREAM_SECURITY_PROTOCOL, value: {{ $kafka.securityProtocol }}}
- {name: ARMSTREAM_SASL_MECHANISM, value: {{ $kafka.saslMechanism }}}
{{- range $topic, $name := $kafka.topics }}
- {name: ARMSTREAM_{{ snakecase $topic | upper }}_TOPIC, value: {{ quote $name }}}
{{- end }}
{{- if ne (eq $kafka.saslMechanism "OAUTHBEARER") (not (empty $kafka.oauth.tokenUrl)) }}
{{- fail "kafka.saslMechanism OAUTHBEARER and kafka.oauth.tokenUrl need each other" }}
{{- end }}
{{- range $option, $value := $kafka.oauth }}
- {name: ARMSTREAM_SASL_OAUTH_{{ snakecase $option | upper }}, value: {{ quote $value }}}
{{- end }}
{{- with $kafka.awsRegion }}
- {name: ARMSTREAM_SASL_AWS_REGION, value: {{ quote . }}}
{{- end }}
{{- $files := include "armstream.files" . | fromJson }}
{{- range $name, $secret := $kafka.credentials }}
{{- if hasKey $files $name }}
- {name: ARMSTREAM_{{ snakecase $name | upper }}_FILE, value: /etc/armstream/credentials/{{ $name }}}
{{- else }}
- {name: ARMSTREAM_{{ snakecase $name | upper }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
{{- end }}
{{- end }}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The credentials that are mounted as files, as JSON. Users' names are variables. */}}
{{- define "armstream.files" -}}
{{ omit .Values.kafka.credentials "saslUsername" "saslOauthClientId" "schemaRegistryUsername" | toJson }}
{{- end }}

{{- define "armstream.mounts" -}}
- {name: scratch, mountPath: /tmp}
{{- if include "armstream.files" . | fromJson }}
- {name: credentials, mountPath: /etc/armstream/credentials, readOnly: true}
{{- end }}
{{- end }}

{{- define "armstream.volumes" -}}
- {name: scratch, emptyDir: {sizeLimit: 16Mi}}
{{- with include "armstream.files" . | fromJson }}
- name: credentials
  projected:
    defaultMode: 288  # 0440
    sources:
      {{- range $file, $secret := . }}
      - secret:
          name: {{ quote $secret.name }}
          items: [{key: {{ quote $secret.key }}, path: {{ $file }}}]
      {{- end }}
{{- end }}
{{- end }}
