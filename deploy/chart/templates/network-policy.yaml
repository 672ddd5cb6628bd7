{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clusterd-server
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "clusterd.selector" "server" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- if include "clusterd.hasCleartext" . }}
        - port: 8899
        {{- end }}
        - port: 8898
      {{- with .Values.networkPolicy.grpcFrom }}
      from:
        - podSelector:
            matchLabels: {{- include "clusterd.selector" "agent" | nindent 14 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 8080
      from:
        - podSelector: {}
        {{- with .Values.networkPolicy.httpFrom }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if .Values.agent.enabled }}
---
# Nobody calls an agent.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clusterd-noded
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "agent" | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "clusterd.selector" "agent" | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
{{- end }}
