apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
  labels: {fault-scheduling: force, pod-rescheduling: "on"}
spec:
  replicas: 2
  template:
    metadata:
      labels: {fault-scheduling: grace}
      annotations: {huawei.com/schedule_minAvailable: "2"}
    spec:
      schedulerName: volcano
      containers: [{name: serve, image: llm, resources: {limits: {huawei.com/Ascend910: 8}}}]
