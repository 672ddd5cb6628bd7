{{- if include "clusterd.makesKeys" . -}}
# The server fills it at its first start. Having no data here, it keeps its own through an upgrade.
apiVersion: v1
kind: Secret
metadata:
  name: clusterd-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
type: Opaque
---
# The server puts its certificate here, for the agents.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clusterd-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clusterd-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [clusterd-keys]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clusterd-keys
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clusterd-keys}
subjects:
  - {kind: ServiceAccount, name: clusterd-server, namespace: {{ .Release.Namespace }}}
{{- end }}
