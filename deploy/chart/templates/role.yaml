{{- $reschedules := ne (include "clusterd.mode" .Values.reschedule) "off" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clusterd-server
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clusterd-server
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
rules:
  # Even with rescheduling off, an operator's hold taints a node, and a condition and an Event say why.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Patches leave the marks of a recovery, and label the leader's pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, patch]
  # A namespace's label can ask for protection, or refuse it.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # Which pods have accelerators through DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch]
  # In every namespace, since a job's ConfigMaps lie beside the job.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  {{- .Files.Get "job-kinds.yaml" | trim | nindent 2 }}
  {{- if .Values.postgres.secret }}
  # A replica reads an object's version before it writes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [get]
  {{- end }}
  {{- if $reschedules }}
  # Rescheduling. The status tells a Job that the loss of its pod was not the pod's fault.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A service's healthy pods, and those that a repair drains, go only within their PodDisruptionBudget.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- $janitor := has (toString .Values.settings.reboot_by_janitor | lower) (list "true" "t" "yes" "y" "on" "1") }}
  {{- if and $janitor (eq (include "clusterd.mode" .Values.repair) "on") }}
  # One that the janitor has not acted on is deleted if the repair is called off.
  - apiGroups: [janitor.dgxc.nvidia.com]
    resources: [rebootnodes]
    verbs: [get, create, delete]
  {{- end }}
  {{- if .Values.podLogs }}
  # Diagnosis.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  {{- end }}
  # Callers' service account tokens.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # Which namespaces a team may read.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clusterd-server
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clusterd-server}
subjects:
  - {kind: ServiceAccount, name: clusterd-server, namespace: {{ .Release.Namespace }}}
