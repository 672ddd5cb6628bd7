apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: llm
  labels: {fault-scheduling: force}
spec:
  replicas: 3
  template:
    spec:
      containers: [{name: train, image: llm, resources: {limits: {nvidia.com/mig-1g.10gb: 2}}}]
