# The PodGroup of scheduler-plugins, as Kubeflow Trainer and KubeRay can create it. Only its CRD need be installed.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: scheduler-plugins}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: scheduler-plugins}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: scheduler-plugins}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
