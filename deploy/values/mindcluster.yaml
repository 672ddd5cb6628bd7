# Takes the place of MindCluster's ClusterD, behind its Service. The steps are in docs/mindcluster.md.
grpcService:
  create: false
server:
  nodeSelector: {masterselector: dls-master-node}
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
storage:
  kind: hostPath
  hostPath: /user1/mindx-dl/clusterd
settings:
  site_config_dir: /var/lib/clusterd # that folder, which may hold publicCustomization.json
agent:
  enabled: false # the device plugin and NodeD report already
