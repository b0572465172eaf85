# Volcano's PodGroup, as Kubeflow Trainer and KubeRay can create it. Only its CRD need be installed.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: volcano}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: volcano}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations: {scheduling.k8s.io/group-name: volcano}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
