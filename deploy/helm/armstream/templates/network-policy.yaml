{{- if .Values.networkPolicy.enabled }}
{{- $ports := .Values.networkPolicy.kafkaPorts }}
{{- if not $ports }}
  {{- range splitList "," .Values.kafka.brokers }}
    {{- $ports = append $ports (regexFind ":[0-9]+$" (trim .) | trimPrefix ":" | default "9092") }}
  {{- end }}
{{- end }}
{{- /* AWS hands out a pod's credentials on port 443, or with Pod Identity on port 80. */}}
{{- $httpPorts := eq .Values.kafka.saslMechanism "AWS_MSK_IAM" | ternary (list "443" "80") list }}
{{- range compact (list .Values.kafka.oauth.tokenUrl .Values.schemaRegistry.url) }}
  {{- $usual := hasPrefix "https:" . | ternary "443" "80" }}
  {{- $httpPorts = append $httpPorts (regexFind ":[0-9]+$" (urlParse .).host | trimPrefix ":" | default $usual) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "armstream.metadata" (dict "root" .) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "armstream.releaseSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http, protocol: TCP}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports:
        {{- range uniq $ports }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
      {{- with .Values.networkPolicy.kafkaTo }}
      to: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if $httpPorts }}
    - ports:
        {{- range uniq $httpPorts }}
        - {port: {{ int . }}, protocol: TCP}
        {{- end }}
      {{- with .Values.networkPolicy.httpTo }}
      to: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- if .Values.server.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "armstream.metadata" (dict "root" . "suffix" "server") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "armstream.serverSelector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: api, protocol: TCP}]
      {{- with .Values.networkPolicy.serverFrom }}
      from: {{- concat . $.Values.networkPolicy.metricsFrom | toYaml | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
