{{- if .Values.disruptionBudget.enabled }}
{{- $selectors := dict "" (include "armstream.workerSelector" .) }}
{{- if .Values.server.enabled }}
{{- $selectors = set $selectors "server" (include "armstream.serverSelector" .) }}
{{- end }}
{{- range $suffix, $selector := $selectors }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "armstream.metadata" (dict "root" $ "suffix" $suffix) | nindent 2 }}
spec:
  maxUnavailable: {{ $.Values.disruptionBudget.maxUnavailable }}
  # While Kafka is down no worker is ready, and that must not block the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}
