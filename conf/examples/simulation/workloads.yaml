# Two nodes of four GPUs, a long sweep that fills them, and two training gangs that arrive later.
---
kind: Node
apiVersion: v1
metadata: {name: gpu-1}
status: {capacity: {cpu: 32, memory: 256Gi}}
---
kind: ResourceSlice
apiVersion: resource.k8s.io/v1
metadata: {name: gpu-1}
spec:
  driver: gpu.example.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
kind: Node
apiVersion: v1
metadata: {name: gpu-2}
status: {capacity: {cpu: 32, memory: 256Gi}}
---
kind: ResourceSlice
apiVersion: resource.k8s.io/v1
metadata: {name: gpu-2}
spec:
  driver: gpu.example.com
  nodeName: gpu-2
  pool: {name: gpu-2, generation: 1, resourceSliceCount: 1}
  devices: [{name: gpu-0}, {name: gpu-1}, {name: gpu-2}, {name: gpu-3}]
---
kind: DeviceClass
apiVersion: resource.k8s.io/v1
metadata: {name: gpu}
spec: {selectors: [{cel: {expression: device.driver == "gpu.example.com"}}]}
---
kind: ResourceClaimTemplate
apiVersion: resource.k8s.io/v1
metadata: {name: one-gpu}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 1}}]}}}
---
kind: ResourceClaimTemplate
apiVersion: resource.k8s.io/v1
metadata: {name: two-gpus}
spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu, count: 2}}]}}}
---
kind: Job
apiVersion: batch/v1
metadata:
  name: sweep
  annotations: {ykshim.io/arrival: 0s, ykshim.io/duration: 50m}
spec:
  parallelism: 8
  completions: 30
  template:
    metadata:
      labels: {applicationId: sweep, queue: root.batch}
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers: [{name: main, image: sweep, resources: {requests: {cpu: 4, memory: 32Gi}}}]
      resourceClaims: [{name: gpus, resourceClaimTemplateName: one-gpu}]
---
kind: Job
apiVersion: batch/v1
metadata:
  name: train-small
  annotations: {ykshim.io/arrival: 20m, ykshim.io/duration: 1h}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {applicationId: train-small, queue: root.research}
      annotations:
        yunikorn.apache.org/task-group-name: workers
        yunikorn.apache.org/task-groups: '[{"name": "workers", "minMember": 2, "minResource": {"cpu": "4"}}]'
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers: [{name: main, image: train-small, resources: {requests: {cpu: 4, memory: 32Gi}}}]
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-gpus}]
---
kind: Job
apiVersion: batch/v1
metadata:
  name: train-large
  annotations: {ykshim.io/arrival: 2h, ykshim.io/duration: 1h}
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {applicationId: train-large, queue: root.research}
      annotations:
        yunikorn.apache.org/task-group-name: workers
        yunikorn.apache.org/task-groups: '[{"name": "workers", "minMember": 3, "minResource": {"cpu": "4"}}]'
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      containers: [{name: main, image: train-large, resources: {requests: {cpu: 4, memory: 32Gi}}}]
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-gpus}]
