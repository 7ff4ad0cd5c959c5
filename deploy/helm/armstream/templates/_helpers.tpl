{{/* Short enough to leave room for a suffix within the 63 characters of a label. */}}
{{- define "armstream.name" -}}
{{- $name := ternary .Release.Name (printf "%s-armstream" .Release.Name) (contains "armstream" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "armstream.releaseSelector" -}}
app.kubernetes.io/name: armstream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "armstream.workerSelector" -}}
{{ include "armstream.releaseSelector" . }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "armstream.serverSelector" -}}
{{ include "armstream.releaseSelector" . }}
app.kubernetes.io/component: server
{{- end }}

{{/* Takes `root`, and optionally a name's `suffix`, more `labels` and `annotations`. */}}
{{- define "armstream.metadata" -}}
name: {{ list (include "armstream.name" .root) .suffix | compact | join "-" | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "armstream.releaseSelector" .root | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .annotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Refuses a count of workers that the slots cannot keep busy. Takes root, key and count. */}}
{{- define "armstream.workers" -}}
{{- if gt (int .count) (int .root.Values.slots) }}
{{- fail (printf "%s is %d, but only %d workers can be busy, one for each of the slots" .key (int .count) (int .root.Values.slots)) }}
{{- end }}
{{- int .count }}
{{- end }}
