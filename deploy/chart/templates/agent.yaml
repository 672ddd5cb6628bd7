{{- if .Values.agent.enabled }}
{{- $v := .Values -}}
{{- $config := deepCopy $v.agent.config -}}
{{- /* In a dry run too, since the server goes by what each node permits. */ -}}
{{- if ne (include "clusterd.mode" $v.repair) "off" -}}
{{- $repair := $config.repair | default dict -}}
{{- range list "reset" "reboot" -}}
{{- if not (hasKey $repair .) }}{{ $_ := set $repair . "built-in" }}{{ end -}}
{{- end -}}
{{- $_ := set $config "repair" $repair -}}
{{- end -}}
# It has no role: the agent never calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clusterd-noded
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "agent" | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: clusterd-noded
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "agent" | nindent 4 }}
data:
  site.yaml: | {{- toYaml $config | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: clusterd-noded
  namespace: {{ .Release.Namespace }}
  labels: {{- include "clusterd.selector" "agent" | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "clusterd.selector" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "clusterd.selector" "agent" | nindent 8 }}
      annotations:
        # The file is read at start, so a change must replace the pods.
        clusterd/config: {{ toYaml $config | sha256sum | trunc 16 | quote }}
        {{- with $v.agent.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: clusterd-noded
      {{- include "clusterd.pod" (list . $v.agent) | nindent 6 }}
      {{- with $v.agent.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # NVIDIA's GPU Operator changes this label to stop the driver's clients for an upgrade.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: nvidia.com/gpu.deploy.client
                    operator: NotIn # also true where there is no such label
                    values: [paused-for-driver-upgrade, "false"]
      hostPID: true # drivers name processes by the host's ids
      containers:
        - name: noded
          {{- include "clusterd.image" . | nindent 10 }}
          command: [/usr/local/bin/clusterd]
          args:
            - noded
            - --server={{ $v.grpcService.create | ternary "clusterd-grpc-svc" "clusterd-agents" }}.{{ .Release.Namespace }}.svc
            - --host-root=/host
            - --state-dir=/var/lib/clusterd-noded
            - --kubelet-socket=/var/lib/kubelet/pod-resources/kubelet.sock
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: CLUSTERD_NODED_CONFIG, value: /etc/clusterd/site/site.yaml}
            # What the host's Ascend library and tools are linked with.
            - name: LD_LIBRARY_PATH
              value: /host/usr/local/Ascend/driver/lib64/driver:/host/usr/local/Ascend/driver/lib64/common
            # NVIDIA's runtime then brings in NVML. No GPU is taken from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: CLUSTERD_CA_FILE, value: /etc/clusterd/authority/ca.crt}
            - {name: CLUSTERD_SERVER_NAME, value: clusterd-grpc-svc.{{ .Release.Namespace }}.svc}
            {{- if $v.tls.clientSecret }}
            - {name: CLUSTERD_CERT_FILE, value: /etc/clusterd/tls/tls.crt}
            - {name: CLUSTERD_KEY_FILE, value: /etc/clusterd/tls/tls.key}
            {{- end }}
            - {name: CLUSTERD_TOKEN_FILE, value: /etc/clusterd/token/token}
          resources: {{- toYaml $v.agent.resources | nindent 12 }}
          securityContext:
            privileged: true # for /dev/kmsg, the accelerators and the BMC
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: state, mountPath: /var/lib/clusterd-noded}
            # The folder, since a restarted kubelet makes a new socket.
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: site, mountPath: /etc/clusterd/site, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            - {name: authority, mountPath: /etc/clusterd/authority, readOnly: true}
            {{- if $v.tls.clientSecret }}
            - {name: tls, mountPath: /etc/clusterd/tls, readOnly: true}
            {{- end }}
            - {name: token, mountPath: /etc/clusterd/token, readOnly: true}
            {{- with $v.agent.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: state
          hostPath: {path: {{ quote $v.agent.stateDir }}, type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: {{ printf "%s/pod-resources" $v.agent.kubeletDir | clean | quote }}, type: DirectoryOrCreate}
        - name: site
          configMap: {name: clusterd-noded}
        - name: tmp
          emptyDir: {}
        - name: authority
          {{- with $v.tls.secret }}
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
          {{- else }}
          # The kubelet holds the pod back until the server has put the key there.
          configMap: {name: clusterd-keys, items: [{key: ca.crt, path: ca.crt}]}
          {{- end }}
        {{- with $v.tls.clientSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 256} # 0400
        {{- end }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: clusterd, path: token}
        {{- with $v.agent.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
