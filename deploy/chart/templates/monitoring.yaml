{{- $labels := merge (include "clusterd.selector" "server" | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.scrape -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: clusterd
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name # the alerts expect the job `clusterd`
  selector:
    matchLabels: {{- include "clusterd.selector" "status-view" | nindent 6 }}
  endpoints:
    {{- $endpoint := dict "port" "http" "scheme" (include "clusterd.httpScheme" .) }}
    {{- $own := pick .Values.monitoring.endpoint "authorization" "basicAuth" "bearerTokenFile" "bearerTokenSecret" "oauth2" }}
    {{- if not (or $own .Values.tokens.secret) }}
    {{- $_ := set $endpoint "authorization" (dict "credentials" (dict "name" "clusterd-keys" "key" "metrics-token")) }}
    {{- end }}
    {{- merge $endpoint .Values.monitoring.endpoint | list | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: clusterd
  namespace: {{ .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
