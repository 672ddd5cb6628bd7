# Rendered from deploy/chart by `make manifests`.
---
# Source: clusterd/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clusterd-server
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: clusterd
      app.kubernetes.io/component: server
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8899
        - port: 8898
    - ports:
        - port: 8080
      from:
        - podSelector: {}
---
# Source: clusterd/templates/network-policy.yaml
# Nobody calls an agent.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clusterd-noded
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: agent
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: clusterd
      app.kubernetes.io/component: agent
  policyTypes: [Ingress]
---
# Source: clusterd/templates/agent.yaml
# It has no role: the agent never calls the API server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clusterd-noded
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: agent
automountServiceAccountToken: false
---
# Source: clusterd/templates/role.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: clusterd-server
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
---
# Source: clusterd/templates/keys.yaml
# The server fills it at its first start. Having no data here, it keeps its own through an upgrade.
apiVersion: v1
kind: Secret
metadata:
  name: clusterd-keys
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
type: Opaque
---
# Source: clusterd/templates/agent.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: clusterd-noded
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: agent
data:
  site.yaml: |
    {}
---
# Source: clusterd/templates/keys.yaml
# The server puts its certificate here, for the agents.
apiVersion: v1
kind: ConfigMap
metadata:
  name: clusterd-keys
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
---
# Source: clusterd/templates/server.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: clusterd-data
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "10Gi"}
---
# Source: clusterd/templates/role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: clusterd-server
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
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
  # The kinds of job, from clusterd/workloads/kinds by `make manifests`.
  - apiGroups: ["mindxdl.gitee.com"]
    resources: [ascendjobs]
    verbs: [get, list, watch]
  - apiGroups: ["batch"]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: ["apps"]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: ["jobset.x-k8s.io"]
    resources: [jobsets]
    verbs: [list, watch]
  - apiGroups: ["leaderworkerset.x-k8s.io"]
    resources: [leaderworkersets]
    verbs: [list, watch]
  - apiGroups: ["kubeflow.org"]
    resources: [mpijobs]
    verbs: [list, watch]
  - apiGroups: ["kubeflow.org"]
    resources: [pytorchjobs]
    verbs: [list, watch]
  - apiGroups: ["ray.io"]
    resources: [rayclusters]
    verbs: [list, watch]
  - apiGroups: ["ray.io"]
    resources: [rayjobs]
    verbs: [list, watch]
  - apiGroups: ["apps"]
    resources: [replicasets]
    verbs: [list, watch]
  - apiGroups: ["apps"]
    resources: [statefulsets]
    verbs: [list, watch]
  - apiGroups: ["trainer.kubeflow.org"]
    resources: [trainjobs]
    verbs: [list, watch]
  - apiGroups: ["batch.volcano.sh"]
    resources: [jobs]
    verbs: [get, list, watch]
  # Diagnosis.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Callers' service account tokens.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # Which namespaces a team may read.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
# Source: clusterd/templates/role.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: clusterd-server
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: clusterd-server}
subjects:
  - {kind: ServiceAccount, name: clusterd-server, namespace: mindx-dl}
---
# Source: clusterd/templates/keys.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: clusterd-keys
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [clusterd-keys]
    verbs: [get, list, watch, patch]
---
# Source: clusterd/templates/keys.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: clusterd-keys
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: clusterd-keys}
subjects:
  - {kind: ServiceAccount, name: clusterd-server, namespace: mindx-dl}
---
# Source: clusterd/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: clusterd-http
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: status-view
spec:
  selector:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 8080}
---
# Source: clusterd/templates/services.yaml
# Ascend Operator finds it by this name, and writes its cluster IP into every training pod.
apiVersion: v1
kind: Service
metadata:
  name: clusterd-grpc-svc
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
  annotations:
    helm.sh/resource-policy: keep
spec:
  selector:
    app: clusterd
  ports:
    - {name: grpc, port: 8899}
    - {name: grpc-tls, port: 8898}
---
# Source: clusterd/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: clusterd-noded
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: agent
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      app.kubernetes.io/name: clusterd
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clusterd
        app.kubernetes.io/component: agent
      annotations:
        # The file is read at start, so a change must replace the pods.
        clusterd/config: "44136fa355b3678a"
    spec:
      serviceAccountName: clusterd-noded
      enableServiceLinks: false
      priorityClassName: "system-node-critical"
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        # Our own taints must not keep out the pods that are needed to lift them.
        - {key: clusterd/unhealthy, operator: Exists}
        - {key: clusterd/spare, operator: Exists}
        - operator: Exists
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
          image: "clusterd:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [/usr/local/bin/clusterd]
          args:
            - noded
            - --server=clusterd-grpc-svc.mindx-dl.svc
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
            - {name: CLUSTERD_SERVER_NAME, value: clusterd-grpc-svc.mindx-dl.svc}
            - {name: CLUSTERD_TOKEN_FILE, value: /etc/clusterd/token/token}
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 96Mi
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
            - {name: token, mountPath: /etc/clusterd/token, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: state
          hostPath: {path: "/var/lib/clusterd-noded", type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "/var/lib/kubelet/pod-resources", type: DirectoryOrCreate}
        - name: site
          configMap: {name: clusterd-noded}
        - name: tmp
          emptyDir: {}
        - name: authority
          # The kubelet holds the pod back until the server has put the key there.
          configMap: {name: clusterd-keys, items: [{key: ca.crt, path: ca.crt}]}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {audience: clusterd, path: token}
---
# Source: clusterd/templates/server.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: clusterd-server
  namespace: mindx-dl
  labels:
    app.kubernetes.io/name: clusterd
    app.kubernetes.io/component: server
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: clusterd
      app.kubernetes.io/component: server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: clusterd
        app.kubernetes.io/component: server
        app: clusterd # what MindCluster's Service selects
    spec:
      serviceAccountName: clusterd-server
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      tolerations:
        # Our own taints must not keep out the pods that are needed to lift them.
        - {key: clusterd/unhealthy, operator: Exists}
        - {key: clusterd/spare, operator: Exists}
      securityContext:
        runAsNonRoot: true
        runAsUser: 9000
        runAsGroup: 9000
        fsGroup: 9000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clusterd
          image: "clusterd:0.2.0"
          imagePullPolicy: IfNotPresent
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
            - name: CLUSTERD_CLEARTEXT
              value: "pods"
            - name: CLUSTERD_DATABASE
              value: "/var/lib/clusterd/clusterd.db"
            - name: CLUSTERD_HTTP_TLS
              value: "false"
            - name: CLUSTERD_JOB_DIR
              value: "/var/lib/clusterd/info"
            - name: CLUSTERD_MANAGED_SECRET
              value: "mindx-dl/clusterd-keys"
            - name: CLUSTERD_PLATFORM
              value: "kubernetes"
            - name: CLUSTERD_RANK_TABLES
              value: "off"
            - name: CLUSTERD_REPAIR
              value: "off"
            - name: CLUSTERD_RESCHEDULE
              value: "off"
            - name: CLUSTERD_SERVICE_ACCOUNTS
              value: "agent=mindx-dl/clusterd-noded"
          ports:
            - {name: grpc, containerPort: 8899}
            - {name: grpc-tls, containerPort: 8898}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: http, scheme: HTTP}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: HTTP}
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /healthz: a leader whose database is away must stay reachable.
          readinessProbe:
            httpGet: {path: /livez, port: http, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            limits:
              memory: 3Gi
            requests:
              cpu: 500m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/clusterd}
            - {name: tmp, mountPath: /tmp}
            - {name: private, mountPath: /run/clusterd}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: "clusterd-data"}
        - name: tmp
          emptyDir: {}
        - name: private
          emptyDir: {medium: Memory}
