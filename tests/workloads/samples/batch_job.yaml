apiVersion: batch/v1
kind: Job
metadata:
  name: llm
  labels: {fault-scheduling: force}
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {fault-scheduling: grace}
    spec:
      restartPolicy: Never
      containers: [{name: train, image: llm, resources: {limits: {amd.com/gpu: 2}}}]
