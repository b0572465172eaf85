# A JobSet of two Jobs that start together. Each Job stays on one node, and both stay within one zone.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: jobset
  annotations:
    ykshim.io/gang: "true"
    ykshim.io/required-topology: topology.kubernetes.io/zone
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        metadata:
          annotations: {ykshim.io/required-topology: kubernetes.io/hostname}
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              schedulerName: yunikorn
              restartPolicy: Never
              containers:
                - {name: main, image: registry.k8s.io/pause:3.10, resources: {requests: {cpu: "4", memory: 8Gi}}}
