# A Spark-style gang: the driver starts only once there is room for its executors too, and that room is kept for them.
#
# With spark-submit, pass the same labels and annotations as spark.kubernetes.{driver,executor}.{label,annotation}.*,
# and set spark.kubernetes.scheduler.name=yunikorn. Here a suspended Job plays the executors that a driver would create:
#
#   kubectl apply -f conf/examples/spark.yaml
#   kubectl patch job spark-pi-exec -p '{"spec": {"suspend": false}}'
apiVersion: v1
kind: Pod
metadata:
  name: spark-pi-driver
  labels: {spark-app-selector: spark-pi}
  annotations:
    yunikorn.apache.org/task-group-name: driver
    yunikorn.apache.org/task-groups: |
      [{"name": "driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1408Mi"}},
       {"name": "executor", "minMember": 3, "minResource": {"cpu": "2", "memory": "4506Mi"}}]
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=300 gangSchedulingStyle=Soft
spec:
  schedulerName: yunikorn
  restartPolicy: Never
  containers:
    - name: driver
      image: registry.k8s.io/pause:3.10
      resources: {requests: {cpu: "1", memory: 1408Mi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: spark-pi-exec
spec:
  suspend: true
  parallelism: 3
  template:
    metadata:
      labels: {spark-app-selector: spark-pi}
      annotations:
        yunikorn.apache.org/task-group-name: executor
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers:
        - name: executor
          image: registry.k8s.io/pause:3.10
          resources: {requests: {cpu: "2", memory: 4506Mi}}
