apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llm
  labels: {fault-scheduling: force, pod-rescheduling: "on"}
spec:
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers: [{name: pytorch, image: llm, resources: {limits: {nvidia.com/gpu: "8"}}}]
    Master:
      template:
        spec:
          containers: [{name: pytorch, image: llm}]
