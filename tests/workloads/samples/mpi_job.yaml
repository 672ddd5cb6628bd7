apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: llm
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers: [{name: worker, image: llm, resources: {limits: {nvidia.com/gpu: 8}}}]
    Launcher:
      template:
        spec:
          containers: [{name: launcher, image: llm, command: [mpirun, -np, "16", train]}]
