apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: llm
  labels: {fault-scheduling: force, framework: pytorch}
spec:
  maxRetry: 5
  policies: [{event: PodFailed, action: RestartJob}]
  tasks:
    - name: store
      replicas: 1
      template:
        spec:
          restartPolicy: Never
          containers: [{name: store, image: llm}]
    - name: small
      replicas: 1
      template:
        metadata:
          labels: {fault-scheduling: grace}
        spec:
          restartPolicy: Never
          containers: [{name: train, image: llm, resources: {limits: {nvidia.com/gpu: 2}}}]
    - name: large
      replicas: 2
      template:
        spec:
          restartPolicy: Never
          containers: [{name: train, image: llm, resources: {limits: {nvidia.com/gpu: 8}}}]
