# A Job whose four pods start together, within one zone.
apiVersion: batch/v1
kind: Job
metadata:
  name: job
  annotations:
    ykshim.io/gang: "true"
    ykshim.io/required-topology: topology.kubernetes.io/zone
spec:
  parallelism: 4
  completions: 4
  completionMode: Indexed
  template:
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
