apiVersion: v1
kind: Service
metadata:
  name: clusterd-http
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "status-view" | nindent 4 }}
spec:
  selector: {{- include "clusterd.selector" "server" | nindent 4 }}
  ports:
    - {name: http, port: 8080}
{{- if .Values.grpcService.create }}
---
# Ascend Operator finds it by this name, and writes its cluster IP into every training pod.
apiVersion: v1
kind: Service
metadata:
  name: clusterd-grpc-svc
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  selector:
    app: clusterd
    {{- if .Values.postgres.secret }}
    clusterd/leader: "true"
    {{- end }}
  ports:
    {{- if include "clusterd.hasCleartext" . }}
    - {name: grpc, port: 8899}
    {{- end }}
    - {name: grpc-tls, port: 8898}
{{- else if .Values.agent.enabled }}
---
# MindCluster's Service has no port for TLS.
apiVersion: v1
kind: Service
metadata:
  name: clusterd-agents
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
spec:
  selector:
    {{- include "clusterd.selector" "server" | nindent 4 }}
    {{- if .Values.postgres.secret }}
    clusterd/leader: "true"
    {{- end }}
  ports:
    - {name: grpc-tls, port: 8898}
{{- end }}
