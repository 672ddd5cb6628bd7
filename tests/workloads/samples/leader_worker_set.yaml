apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        containers:
          - name: serve
            image: llm
            env: [{name: HEAD, value: "$(LWS_LEADER_ADDRESS):6379"}]
            resources: {limits: {nvidia.com/gpu: 8}}
