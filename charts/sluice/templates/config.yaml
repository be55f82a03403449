{{- define "sluice.settings" -}}
namespace: {{ .Release.Namespace | quote }}
name: {{ include "sluice.name" . | quote }}
watchNamespaces: {{ toJson .Values.watch.namespaces }}
shard: {{ .Values.watch.shard | quote }}
leadership: {{ toJson .Values.leadership }}
certManager: {{ .Values.certManager.enabled }}
images: {{ toJson .Values.jobs.images }}
jobDefaults: {{ toJson (.Values.jobs.defaults | default dict) }}
assignUserIds: {{ ne .Values.assignUserIds false }}
egressAllow: {{ toJson .Values.egress.allow }}
{{- if hasKey .Values.egress "deny" }}
egressDeny: {{ toJson .Values.egress.deny }}
{{- end }}
catalogNamespace: {{ (.Values.catalog).namespace | default "" | quote }}
clusterDomain: {{ .Values.clusterDomain | quote }}
webhookPort: {{ (.Values.webhook).port | default 9443 }}
probePort: {{ .Values.httpPort | default 8080 }}
deflateState: {{ ne (toString .Values.deflateState) "false" }}
logLevel: {{ .Values.logLevel | quote }}
features:
  queues: {{ include "sluice.queues" . }}
  store: {{ include "sluice.store" . }}
  artifacts: {port: 8092, url: "http://{{ include "sluice.name" . }}-artifacts.{{ .Release.Namespace }}.svc"}
  events: {{ toJson .Values.events }}
  limits: {{ toJson .Values.limits }}
  retention: {{ toJson .Values.retention }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sluice.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- include "sluice.settings" . | nindent 4 }}
