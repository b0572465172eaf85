# Pods that state their group and its size as Kueue reads them. Kueue need not be installed.
apiVersion: batch/v1
kind: Job
metadata: {name: kueue}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {kueue.x-k8s.io/pod-group-name: kueue}
      annotations: {kueue.x-k8s.io/pod-group-total-count: "4"}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
