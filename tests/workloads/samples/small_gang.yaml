apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: llm
  labels: {fault-scheduling: force}
spec:
  minAvailable: 2
  tasks:
    - name: main
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers: [{name: train, image: llm, resources: {limits: {huawei.com/Ascend910: 8}}}]
