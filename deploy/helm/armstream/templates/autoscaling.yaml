{{- if .Values.autoscaling.enabled }}
{{- $kafka := .Values.kafka }}
{{- $scaling := .Values.autoscaling }}
{{- $most := $scaling.maxReplicas | default .Values.slots }}
{{- if gt (int $scaling.minReplicas) (int $most) }}
{{- fail (printf "autoscaling.minReplicas is above the most workers, %d" (int $most)) }}
{{- end }}
{{- /* KEDA's words for the mechanisms and the credentials. */}}
{{- $mechanisms := dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512" }}
{{- if not (hasKey $mechanisms $kafka.saslMechanism) }}
{{- fail (printf "autoscaling cannot go with %s: KEDA needs a login of its own, so write the ScaledObject yourself" $kafka.saslMechanism) }}
{{- end }}
{{- $parameters := dict "saslUsername" "username" "saslPassword" "password" "sslCa" "ca" "sslCert" "cert" "sslKey" "key" "sslKeyPassword" "keyPassword" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "armstream.metadata" (dict "root" .) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "armstream.name" . }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ include "armstream.workers" (dict "root" . "key" "autoscaling.maxReplicas" "count" $most) }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownAfterSeconds }}
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
  triggers:
    {{- range list "contexts" "rewards" }}
    - type: kafka
      metadata:
        bootstrapServers: {{ nospace $kafka.brokers | quote }}
        consumerGroup: {{ printf "%s.worker" $kafka.prefix | quote }}
        topic: {{ get $kafka.topics . | default (printf "%s.%s" $kafka.prefix .) | quote }}
        lagThreshold: {{ int $scaling.lagPerWorker | quote }}
        offsetResetPolicy: earliest
        # The slots limit the workers; the partitions of this topic do not.
        allowIdleConsumers: "true"
        sasl: {{ hasPrefix "SASL" $kafka.securityProtocol | ternary (get $mechanisms $kafka.saslMechanism) "none" }}
        tls: {{ hasSuffix "SSL" $kafka.securityProtocol | ternary "enable" "disable" }}
      {{- if $kafka.credentials }}
      authenticationRef:
        name: {{ include "armstream.name" $ }}
      {{- end }}
    {{- end }}
{{- with $kafka.credentials }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "armstream.metadata" (dict "root" $) | nindent 2 }}
spec:
  secretTargetRef:
    {{- range $credential, $secret := . }}
    - {parameter: {{ get $parameters $credential }}, name: {{ quote $secret.name }}, key: {{ quote $secret.key }}}
    {{- end }}
{{- end }}
{{- end }}
