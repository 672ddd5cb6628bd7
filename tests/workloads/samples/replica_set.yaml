apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: llm}
spec:
  replicas: 2
  template:
    metadata:
      labels: {fault-scheduling: force}
    spec:
      containers: [{name: serve, image: llm, resources: {limits: {nvidia.com/gpu.shared: 1}}}]
