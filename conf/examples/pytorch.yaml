# A PyTorch-style gang: four workers with one GPU each, all in one zone, start together or fail after ten minutes.
# For real training, give the container your image and run: torchrun --nnodes=4 --node-rank=$JOB_COMPLETION_INDEX ...
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: pytorch-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com, count: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pytorch
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {applicationId: pytorch}
      annotations:
        ykshim.io/sandbox-run-seconds: "60"
        yunikorn.apache.org/task-group-name: worker
        yunikorn.apache.org/task-groups: |
          [{"name": "worker", "minMember": 4, "minResource": {"cpu": "4", "memory": "16Gi"},
            "resourceClaimTemplateName": "pytorch-gpu",
            "topology": {"key": "topology.kubernetes.io/zone", "mode": "Required"}}]
        yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=600 gangSchedulingStyle=Hard
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: pytorch-gpu}
      containers:
        - name: worker
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "4", memory: 16Gi}
            claims: [{name: gpu}]
