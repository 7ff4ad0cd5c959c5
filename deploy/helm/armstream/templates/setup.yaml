{{- $steps := list }}
{{- if .Values.setup.createTopics }}
  {{- $topics := list "topics" (printf "--partitions=%d" (int .Values.slots)) }}
  {{- with int .Values.setup.replicationFactor }}
    {{- $topics = append $topics (printf "--replication-factor=%d" .) }}
  {{- end }}
  {{- with int .Values.setup.minIsr }}
    {{- $topics = append $topics (printf "--min-isr=%d" .) }}
  {{- end }}
  {{- with .Values.setup.retention }}
    {{- $topics = append $topics (printf "--retention=%s" .) }}
  {{- end }}
  {{- $steps = append $steps $topics }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}

{{- $apply := list "apply" "/etc/armstream/setup/experiments.yaml" }}
{{- $apply = append $apply (printf "--author=Job %s-setup" (include "armstream.name" .)) }}
{{- $apply = append $apply (printf "--message=Helm release %s/%s, revision %d" .Release.Namespace .Release.Name .Release.Revision) }}
{{- range .Values.setup.reset }}
  {{- if not (hasKey $.Values.experiments .) }}
    {{- fail (printf "setup.reset: %s is not one of the experiments" .) }}
  {{- end }}
  {{- $apply = append $apply (printf "--reset=%s" .) }}
{{- end }}

{{- $file := dict "experiments" .Values.experiments }}
{{- with .Values.sources }}
  {{- $_ := set $file "sources" . }}
{{- end }}
{{- $applies := or .Values.experiments .Values.sources }}
{{- if $applies }}
{{- $steps = append $steps $apply }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "armstream.metadata" (dict "root" . "suffix" "setup" "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook)) | nindent 2 }}
data:
  experiments.yaml: {{ toJson $file | toJson }}
{{- end }}

{{- if $steps }}
{{- $job := dict "Values" (mergeOverwrite (deepCopy .Values) (dict "kafka" (pick .Values.setup "credentials"))) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "armstream.metadata" (dict "root" . "suffix" "setup" "annotations" $hook) | nindent 2 }}
spec:
  backoffLimit: 2
  activeDeadlineSeconds: {{ int .Values.setup.deadlineSeconds }}
  template:
    metadata:
      labels:
        {{- include "armstream.releaseSelector" . | nindent 8 }}
        app.kubernetes.io/component: setup
    spec:
      {{- include "armstream.pod" . | nindent 6 }}
      restartPolicy: Never
      {{- /* Init containers run first, so the topics exist before the experiments are applied. */}}
      {{- range $kind, $group := dict "initContainers" (initial $steps) "containers" (list (last $steps)) }}
      {{- with $group }}
      {{ $kind }}:
        {{- range . }}
        - name: {{ first . }}
          {{- include "armstream.container" $ | nindent 10 }}
          args: {{ toJson . }}
          env: {{- include "armstream.env" $job | nindent 12 }}
          resources: {{- toYaml $.Values.setup.resources | nindent 12 }}
          volumeMounts:
            {{- include "armstream.mounts" $job | nindent 12 }}
            {{- if $applies }}
            - {name: experiments, mountPath: /etc/armstream/setup, readOnly: true}
            {{- end }}
        {{- end }}
      {{- end }}
      {{- end }}
      volumes:
        {{- include "armstream.volumes" $job | nindent 8 }}
        {{- if $applies }}
        - {name: experiments, configMap: {name: {{ include "armstream.name" . }}-setup}}
        {{- end }}
{{- end }}
