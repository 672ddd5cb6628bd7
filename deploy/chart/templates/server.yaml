{{- include "clusterd.check" . }}
{{- $v := .Values }}
{{- $scheme := include "clusterd.httpScheme" . | upper -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clusterd-server
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
spec:
  replicas: {{ $v.server.replicas }}
  strategy:
    {{- if $v.postgres.secret }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- include "clusterd.selector" "server" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "clusterd.selector" "server" | nindent 8 }}
        app: clusterd # what MindCluster's Service selects
      {{- with $v.server.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: clusterd-server
      {{- include "clusterd.pod" (list . $v.server) | nindent 6 }}
      {{- if $v.postgres.secret }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "clusterd.selector" "server" | nindent 20 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 9000
        runAsGroup: 9000
        fsGroup: 9000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clusterd
          {{- include "clusterd.image" . | nindent 10 }}
          command: [/usr/local/bin/clusterd]
          args: [serve]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - {name: XDG_STATE_HOME, value: /run/clusterd}
            {{- if $v.server.pingMeshPath }}
            - {name: RAS_NET_ROOT_PATH, value: /mnt/ping-mesh}
            {{- end }}
            {{- range $name, $value := mergeOverwrite (deepCopy $v.settings) (include "clusterd.settings" . | fromYaml) }}
            - name: CLUSTERD_{{ upper $name }}
              {{- /* The kubelet would expand $(NAME), and reads $$ as $. */}}
              value: {{ include "clusterd.text" $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- with $v.postgres.secret }}
            - name: CLUSTERD_DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ quote $v.postgres.key }}}}
            {{- end }}
            {{- range $name, $place := $v.secretSettings }}
            - name: CLUSTERD_{{ upper $name }}
              valueFrom: {secretKeyRef: {{ toJson $place }}}
            {{- end }}
          ports:
            {{- if include "clusterd.hasCleartext" . }}
            - {name: grpc, containerPort: 8899}
            {{- end }}
            - {name: grpc-tls, containerPort: 8898}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /healthz: a leader whose database is away must stay reachable.
          readinessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml $v.server.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/clusterd}
            - {name: tmp, mountPath: /tmp}
            - {name: private, mountPath: /run/clusterd}
            {{- if $v.tls.secret }}
            - {name: tls, mountPath: /etc/clusterd/tls, readOnly: true}
            {{- end }}
            {{- if $v.tls.clientSecret }}
            - {name: callers, mountPath: /etc/clusterd/callers, readOnly: true}
            {{- end }}
            {{- if $v.tokens.secret }}
            - {name: tokens, mountPath: /etc/clusterd/tokens, readOnly: true}
            {{- end }}
            {{- if $v.redfish.secret }}
            - {name: redfish, mountPath: /etc/clusterd/redfish, readOnly: true}
            {{- end }}
            {{- if $v.redfish.caSecret }}
            - {name: redfish-authority, mountPath: /etc/clusterd/redfish-authority, readOnly: true}
            {{- end }}
            {{- if $v.server.pingMeshPath }}
            - {name: ping-mesh, mountPath: /mnt/ping-mesh, mountPropagation: HostToContainer}
            {{- end }}
            {{- with $v.server.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: data
          {{- if eq $v.storage.kind "claim" }}
          persistentVolumeClaim: {claimName: {{ include "clusterd.claim" . | quote }}}
          {{- else if eq $v.storage.kind "hostPath" }}
          hostPath: {path: {{ quote $v.storage.hostPath }}, type: Directory}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        - name: private
          emptyDir: {medium: Memory}
        {{- with $v.tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
        {{- with $v.tls.clientSecret }}
        - name: callers
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- with $v.tokens.secret }}
        - name: tokens
          secret: {secretName: {{ quote . }}, defaultMode: 288} # 0440
        {{- end }}
        {{- with $v.redfish.secret }}
        - name: redfish
          secret: {secretName: {{ quote . }}, items: [{key: credentials, path: credentials}], defaultMode: 288} # 0440
        {{- end }}
        {{- with $v.redfish.caSecret }}
        - name: redfish-authority
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
        {{- end }}
        {{- with $v.server.pingMeshPath }}
        - name: ping-mesh
          hostPath: {path: {{ quote . }}, type: Directory}
        {{- end }}
        {{- with $v.server.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if and (eq $v.storage.kind "claim") (not $v.storage.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "clusterd.claim" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ empty $v.postgres.secret | ternary "ReadWriteOnce" "ReadWriteMany" }}]
  {{- with $v.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $v.storage.size }}}
{{- end }}
{{- if gt (int $v.server.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: clusterd-server
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "server" | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "clusterd.selector" "server" | nindent 6 }}
{{- end }}
