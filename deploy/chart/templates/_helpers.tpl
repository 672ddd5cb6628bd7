{{- define "clusterd.selector" -}}
app.kubernetes.io/name: clusterd
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* A value as text. toJson keeps a large number out of the form 1e+06. */}}
{{- define "clusterd.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{- define "clusterd.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | include "clusterd.text") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* YAML reads a bare `on` or `off` as a boolean. */}}
{{- define "clusterd.mode" -}}
{{ kindIs "bool" . | ternary (eq (toString .) "true" | ternary "on" "off") . }}
{{- end }}

{{- define "clusterd.httpScheme" -}}
{{ if and .Values.tls.secret .Values.tls.http }}https{{ else }}http{{ end }}
{{- end }}

{{- define "clusterd.cleartext" -}}
{{ include "clusterd.mode" (dig "cleartext" "pods" .Values.settings) | lower }}
{{- end }}

{{- define "clusterd.hasCleartext" -}}
{{ if ne (include "clusterd.cleartext" .) "off" }}true{{ end }}
{{- end }}

{{- define "clusterd.makesKeys" -}}
{{ if not (and .Values.tls.secret .Values.tokens.secret) }}true{{ end }}
{{- end }}

{{- define "clusterd.claim" -}}
{{ .Values.storage.existingClaim | default (empty .Values.postgres.secret | ternary "clusterd-data" "clusterd-archives") }}
{{- end }}

{{/* What the server's pod and the agent's share. Takes the root and that part's values. */}}
{{- define "clusterd.pod" -}}
{{- $root := first . }}{{ $part := last . -}}
enableServiceLinks: false
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $part.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $part.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
tolerations:
  # Our own taints must not keep out the pods that are needed to lift them.
  - {key: clusterd/unhealthy, operator: Exists}
  - {key: clusterd/spare, operator: Exists}
  {{- with $part.tolerations }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* The server's settings that are no secret, by name. */}}
{{- define "clusterd.settings" -}}
platform: kubernetes
reschedule: {{ include "clusterd.mode" .Values.reschedule | quote }}
repair: {{ include "clusterd.mode" .Values.repair | quote }}
rank_tables: {{ include "clusterd.mode" .Values.rankTables | quote }}
job_dir: /var/lib/clusterd/info
cleartext: {{ include "clusterd.cleartext" . | quote }}
{{- if include "clusterd.makesKeys" . }}
managed_secret: {{ .Release.Namespace }}/clusterd-keys
{{- end }}
{{- /* No browser would trust a certificate that the server has made. */}}
http_tls: {{ eq (include "clusterd.httpScheme" .) "https" }}
{{- if not .Values.postgres.secret }}
database: /var/lib/clusterd/clusterd.db
{{- end }}
{{- if .Values.tls.secret }}
tls_cert_file: /etc/clusterd/tls/tls.crt
tls_key_file: /etc/clusterd/tls/tls.key
{{- end }}
{{- if .Values.tls.clientSecret }}
tls_client_ca_file: /etc/clusterd/callers/ca.crt
{{- end }}
{{- if .Values.redfish.secret }}
redfish_credentials_file: /etc/clusterd/redfish/credentials
{{- end }}
{{- if .Values.redfish.caSecret }}
redfish_ca_file: /etc/clusterd/redfish-authority/ca.crt
{{- end }}
{{- $accounts := list (printf "agent=%s/clusterd-noded" .Release.Namespace) }}
{{- range $role := list "viewer" "team" "operator" "job" }}
{{- range get $.Values.tokens $role }}{{ $accounts = append $accounts (printf "%s=%s" $role .) }}{{ end }}
{{- end }}
service_accounts: {{ join "," $accounts | quote }}
{{- if .Values.tokens.secret }}
token_secrets_file: /etc/clusterd/tokens/secrets
{{- end }}
{{- end }}

{{/* Values that the schema allows one by one, but that cannot go together. */}}
{{- define "clusterd.check" -}}
{{- $v := .Values }}
{{- if and (gt (int $v.server.replicas) 1) (not $v.postgres.secret) }}
{{- fail "SQLite takes one server: for more replicas, set postgres.secret" }}
{{- end }}
{{- if and (eq $v.storage.kind "none") (not $v.postgres.secret) }}
{{- fail "storage.kind=none would lose the SQLite file with the pod: set postgres.secret, or choose a volume" }}
{{- end }}
{{- if and (eq $v.storage.kind "hostPath") (not $v.storage.hostPath) }}
{{- fail "storage.kind=hostPath needs storage.hostPath" }}
{{- end }}
{{- if and (eq $v.storage.kind "hostPath") (not $v.postgres.secret) (not $v.server.nodeSelector) }}
{{- fail "a SQLite file in a hostPath stays on one node: name it in server.nodeSelector" }}
{{- end }}
{{- if and (eq (include "clusterd.mode" $v.repair) "on") (eq (include "clusterd.mode" $v.reschedule) "off") }}
{{- fail "repair=on needs reschedule: a node is repaired only once it is tainted and its jobs have moved" }}
{{- end }}
{{- if and $v.spares.count (eq (include "clusterd.mode" $v.reschedule) "off") }}
{{- fail "spares need reschedule: only the replacement of a pod that the server has deleted takes one" }}
{{- end }}
{{- if ne (empty $v.redfish.secret) (empty (or $v.settings.redfish_url $v.settings.redfish_networks)) }}
{{- fail "redfish.secret goes with settings.redfish_url or settings.redfish_networks" }}
{{- end }}
{{- if and $v.tls.clientSecret (not $v.tls.secret) }}
{{- fail "tls.clientSecret needs tls.secret" }}
{{- end }}
{{- if and $v.monitoring.alerts (not $v.monitoring.scrape) }}
{{- fail "monitoring.alerts needs monitoring.scrape, or ClusterdDown would always fire" }}
{{- end }}
{{- end }}
