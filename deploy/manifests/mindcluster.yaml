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
      nodeSelector:
        masterselector: dls-master-node
      tolerations:
        # Our own taints must not keep out the pods that are needed to lift them.
        - {key: clusterd/unhealthy, operator: Exists}
        - {key: clusterd/spare, operator: Exists}
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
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
            - name: CLUSTERD_SITE_CONFIG_DIR
              value: "/var/lib/clusterd"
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
          hostPath: {path: "/user1/mindx-dl/clusterd", type: Directory}
        - name: tmp
          emptyDir: {}
        - name: private
          emptyDir: {medium: Memory}
