# A head and three workers. KubeRay, run with --batch-scheduler=yunikorn, writes the task groups from these labels.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: raycluster
  labels:
    ray.io/gang-scheduling-enabled: "true"
    yunikorn.apache.org/app-id: raycluster
spec:
  headGroupSpec:
    template: &pod
      spec:
        schedulerName: yunikorn
        containers:
          - {name: ray, image: rayproject/ray:2.46.0, resources: {requests: {cpu: "4", memory: 8Gi}}}
  workerGroupSpecs:
    - {groupName: workers, replicas: 3, minReplicas: 3, maxReplicas: 3, template: *pod}
