# The demo's second job, which is meant to fail. Its needless grace period earns it some advice.
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: too-big
  labels:
    framework: pytorch
    fault-scheduling: force
    fault-retry-times: "2"
spec:
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          terminationGracePeriodSeconds: 30
          containers:
            - name: ascend
              image: clusterd
              command: [python3]
              args: [-c, "import sys; sys.tracebacklimit = 0; data = bytearray(2**60)"]
              resources:
                limits: {nvidia.com/gpu: 2}
