apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: llm}
spec:
  tasks:
    - name: first
      replicas: 1
      template:
        metadata:
          labels: {fault-scheduling: force, pod-rescheduling: "on"}
          annotations: {huawei.com/schedule.filter.faultCode: "A:30"}
        spec: &pod
          restartPolicy: Never
          containers: [{name: train, image: llm, resources: {limits: {nvidia.com/gpu: 1}}}]
    - name: second
      replicas: 1
      template:
        metadata:
          labels: {fault-scheduling: "off"}
          annotations: {huawei.com/schedule.filter.faultCode: "B:10"}
        spec: *pod
