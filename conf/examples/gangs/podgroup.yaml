# Kubernetes' own PodGroup. It needs 1.37 with the feature gate GenericWorkload and the API scheduling.k8s.io/v1beta1.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: podgroup}
spec:
  schedulingPolicy: {gang: {minCount: 4}}
  disruptionMode: {all: {}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: podgroup}
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: yunikorn
      schedulingGroup: {podGroupName: podgroup}
      restartPolicy: Never
      containers:
        - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
