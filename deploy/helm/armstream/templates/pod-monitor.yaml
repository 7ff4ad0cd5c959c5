{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "armstream.metadata" (dict "root" . "labels" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "armstream.workerSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: {{ .Values.podMonitor.interval }}}
{{- if .Values.server.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "armstream.metadata" (dict "root" . "suffix" "server" "labels" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "armstream.serverSelector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      path: /metrics
      interval: {{ .Values.podMonitor.interval }}
      # The dashboards show one `job` at a time, so the servers take the workers'.
      relabelings:
        - {targetLabel: job, replacement: {{ printf "%s/%s" .Release.Namespace (include "armstream.name" .) | quote }}}
{{- end }}
{{- end }}
