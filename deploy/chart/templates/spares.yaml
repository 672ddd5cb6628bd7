{{- with .Values.spares }}
{{- if .count }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: clusterd-spare
  labels: {{- include "clusterd.selector" "spare" | nindent 4 }}
description: Placeholders are first in line for a free node, and preempt nobody.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clusterd-spare
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "clusterd.selector" "spare" | nindent 4 }}
spec:
  replicas: {{ int .count }}
  # A rolling update would wait for ever in a full cluster.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "clusterd.selector" "spare" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "clusterd.selector" "spare" | nindent 8 }}
    spec:
      priorityClassName: clusterd-spare
      terminationGracePeriodSeconds: 0
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: {{ quote .resource }}, operator: Exists, effect: NoSchedule}
        {{- with .tolerations }}{{ toYaml . | nindent 8 }}{{ end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 9000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: placeholder
          {{- include "clusterd.image" $ | nindent 10 }}
          command: [sleep, infinity]
          resources:
            requests: {cpu: 1m, memory: 8Mi}
            limits: {memory: 64Mi, {{ quote .resource }}: {{ int .devices }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
{{- end }}
