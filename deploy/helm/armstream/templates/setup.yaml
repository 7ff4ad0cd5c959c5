{{- $setup := .Values.setup }}
{{- $applies := or .Values.experiments .Values.sources }}

{{- /* Names reach the shell as arguments, never in its script. Kubernetes reads $$ as $. */}}
{{- $options := list }}
{{- range $option, $names := pick $setup "reset" "relearn" }}
  {{- range $names }}
    {{- if not (hasKey $.Values.experiments .) }}
      {{- fail (printf "setup.%s: %s is not one of the experiments" $option .) }}
    {{- end }}
    {{- $options = append $options (printf "--%s=%s" $option (replace "$" "$$" .)) }}
  {{- end }}
{{- end }}

{{- $steps := list }}
{{- if $setup.createTopics }}
  {{- $steps = append $steps "armstream topics" }}
{{- end }}
{{- if $applies }}
  {{- $steps = append $steps `armstream apply "$@"` }}
  {{- $options = append $options (printf "--author=Job %s-setup" (include "armstream.name" .)) }}
  {{- $options = append $options (printf "--message=Helm release %s/%s, revision %d" .Release.Namespace .Release.Name .Release.Revision) }}
  {{- $options = prepend $options "/etc/armstream/setup/experiments.yaml" }}
{{- end }}
{{- $deadline := int $setup.deadlineSeconds }}
{{- $overdue := printf "error: the setup was stopped before its end. If it needs more than %d s, raise setup.deadlineSeconds and the --timeout of helm." $deadline }}
{{- $script := printf "trap 'echo \"%s\" >&2; exit 1' TERM; %s" $overdue (join " && " $steps) }}

{{- /*
Helm does not uninstall what a hook made, but it does delete a hook's namesake before it makes the
hook. So an uninstall ends with a Job of the same name, which needs no pod to complete. A tool that
renders the chart without the cluster must not get two Jobs of one name, and `lookup` gives it nothing.
*/}}
{{- $completionsByEvent := dict "pre-install,pre-upgrade" 1 }}
{{- if lookup "batch/v1" "Job" .Release.Namespace "" }}
  {{- $_ := set $completionsByEvent "post-delete" 0 }}
{{- end }}
{{- $hook := dict "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}

{{- if $applies }}
{{- $file := dict "experiments" .Values.experiments }}
{{- with .Values.sources }}
  {{- $_ := set $file "sources" . }}
{{- end }}
{{- $events := keys $completionsByEvent | sortAlpha | join "," }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "armstream.metadata" (dict "root" . "suffix" "setup" "annotations" (merge (dict "helm.sh/hook" $events "helm.sh/hook-weight" "-1") $hook)) | nindent 2 }}
data:
  experiments.yaml: {{ toJson $file | toJson }}
{{- end }}

{{- $login := dict "Values" (mergeOverwrite (deepCopy .Values) (dict "kafka" (pick $setup "credentials"))) }}
{{- if $steps }}
{{- range $events, $completions := $completionsByEvent }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "armstream.metadata" (dict "root" $ "suffix" "setup" "annotations" (merge (dict "helm.sh/hook" $events "helm.sh/hook-output-log-policy" "hook-failed") $hook)) | nindent 2 }}
spec:
  completions: {{ $completions }}
  backoffLimit: 2
  # At this deadline Kubernetes deletes the pod with its log, so it is only for a pod that cannot
  # start. A pod that runs is ended by `timeout`, whose exit code is 124, and stays.
  activeDeadlineSeconds: {{ add $deadline 300 }}
  podFailurePolicy:
    rules:
      - {action: FailJob, onExitCodes: {operator: In, values: [124]}}
  template:
    metadata:
      labels:
        {{- include "armstream.releaseSelector" $ | nindent 8 }}
        app.kubernetes.io/component: setup
    spec:
      {{- include "armstream.pod" $ | nindent 6 }}
      restartPolicy: Never
      # One container runs every step, because `kubectl logs` gives up at one that has not started.
      containers:
        - name: setup
          {{- include "armstream.container" $ | nindent 10 }}
          command: {{ list "timeout" (toString $deadline) "sh" "-c" $script "setup" | toJson }}
          args: {{ toJson $options }}
          env:
            - {name: ARMSTREAM_PARTITIONS, value: {{ int $.Values.slots | quote }}}
            {{- range $option, $value := pick $setup "replicationFactor" "minIsr" "retention" }}
            {{- if $value }}
            - {name: ARMSTREAM_{{ snakecase $option | upper }}, value: {{ quote $value }}}
            {{- end }}
            {{- end }}
            {{- include "armstream.env" $login | nindent 12 }}
          resources: {{- toYaml $setup.resources | nindent 12 }}
          volumeMounts:
            {{- include "armstream.mounts" $login | nindent 12 }}
            {{- if $applies }}
            - {name: experiments, mountPath: /etc/armstream/setup, readOnly: true}
            {{- end }}
      volumes:
        {{- include "armstream.volumes" $login | nindent 8 }}
        {{- if $applies }}
        - {name: experiments, configMap: {name: {{ include "armstream.name" $ }}-setup}}
        {{- end }}
{{- end }}
{{- end }}
