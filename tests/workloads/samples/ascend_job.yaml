apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: llm
  labels: {framework: mindspore, fault-scheduling: grace, fault-retry-times: "3"}
  annotations: {recover-strategy: "recover,dump", sp-block: "16"}
spec:
  runPolicy: {backoffLimit: 3}
  replicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers: [{name: ascend, image: llm, resources: {limits: {huawei.com/Ascend910: 8}}}]
    Scheduler:
      template:
        spec:
          containers: [{name: ascend, image: llm}]
