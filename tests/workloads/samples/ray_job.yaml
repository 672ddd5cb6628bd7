apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: llm
spec:
  entrypoint: python train.py
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          containers: [{name: head, image: ray}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        template:
          spec:
            containers: [{name: worker, image: ray, resources: {limits: {nvidia.com/gpu: 4}}}]
