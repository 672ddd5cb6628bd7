# docs/install.md has the steps. Objects have fixed names, as a cluster has one clusterd.

image:
  repository: clusterd # where you pushed the image
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: [] # names of Secrets

reschedule: "off" # `all` protects every job; `on` and `auto` only those that ask
repair: "off" # `on` drains, resets and reboots broken nodes, and needs reschedule; `dry-run` only says so
rankTables: "off" # off, v1 or v2
podLogs: true # may read a failed pod's log, to say why it failed

# Further settings of docs/reference/settings.md, such as `profile: parallel` or `isolation_cap: 5%`.
settings: {}
# operator_token and webhook_url, each as {name: SECRET, key: KEY}.
secretSettings: {}

# Whole nodes that only a protected job's replacement may take: docs/reference/rescheduling.md#spares.
spares:
  count: 0
  resource: nvidia.com/gpu
  devices: 8 # all that such a node has
  nodeSelector: {}
  tolerations: [] # besides one for a taint named after the resource

# For power cycles. Goes with settings.redfish_url or settings.redfish_networks.
redfish:
  secret: "" # a Secret whose key `credentials` is USER:PASSWORD
  caSecret: "" # a Secret whose ca.crt signs the BMCs' certificates

postgres:
  secret: "" # a Secret with a postgresql:// URL. Without one, the database is SQLite
  key: url

# Holds the SQLite file and the archives of old jobs.
storage:
  # claim: the chart makes one, ReadWriteOnce for SQLite and ReadWriteMany for Postgres.
  # hostPath: a folder that UID 9000 can write to.
  # none: for Postgres only. Archives are then lost with the pod.
  kind: claim
  existingClaim: ""
  className: "" # the cluster's default if empty
  size: 10Gi
  hostPath: ""

server:
  replicas: 1 # more need Postgres
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 3Gi} # enough for 16,000 agents
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}
  # For MindCluster's ping mesh: where the host mounts the storage that is NodeD's RAS_NET_ROOT_PATH.
  # UID 9000 must be able to write there.
  pingMeshPath: ""
  extraVolumes: []
  extraVolumeMounts: []

grpcService:
  create: true # false uses the clusterd-grpc-svc that is already there

agent:
  enabled: true
  config: {} # the site's file of docs/reference/agent.md
  runtimeClassName: "" # `nvidia`, where that runtime is not the default
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/clusterd-noded # on the host
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  podAnnotations: {}
  extraVolumes: []
  extraVolumeMounts: []

tls:
  # A Secret with tls.crt, tls.key and ca.crt, valid for clusterd-grpc-svc.NAMESPACE.svc.
  # Without one, the server makes a certificate for gRPC, and HTTP is plain.
  secret: ""
  # For mutual TLS: a Secret with the agents' tls.crt and tls.key, and the ca.crt that signs callers.
  clientSecret: ""
  http: true # false keeps HTTP plain although there is a tls.secret, as behind an ingress

tokens:
  # The service accounts that have each role, as NAMESPACE/NAME, or * for all. Agents need no entry.
  viewer: []
  team: [] # each reads the namespaces in which its RBAC lets it get pods/log
  operator: []
  job: []
  # A Secret whose key `secrets` is what `clusterd token` derives tokens from.
  # Without one, the server makes its own.
  secret: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers. With none, all can reach gRPC: jobs often run on their host's network.
  grpcFrom: []
  httpFrom: [] # besides the pods of the release's namespace

# For the Prometheus operator.
monitoring:
  scrape: false
  alerts: false
  labels: {} # by which your Prometheus selects them
  endpoint: {} # more fields of the ServiceMonitor's endpoint, such as authorization or tlsConfig
