apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: llm
  labels: {fault-scheduling: force, framework: pytorch}
spec:
  failurePolicy: {maxRestarts: 2}
  replicatedJobs:
    - name: leader
      template:
        spec:
          template:
            spec:
              containers: [{name: train, image: llm, resources: {limits: {nvidia.com/gpu: 1}}}]
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              containers: [{name: train, image: llm, resources: {limits: {nvidia.com/gpu: 4}}}]
