# A Job that survives preemption: a pod that is evicted is made again, and does not count toward backoffLimit.
apiVersion: batch/v1
kind: Job
metadata:
  name: preemptible
spec:
  backoffLimit: 0
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    metadata:
      labels:
        applicationId: preemptible
    spec:
      schedulerName: yunikorn
      restartPolicy: Never
      # With a time limit it may use capacity that is reserved for larger jobs.
      activeDeadlineSeconds: 3600
      containers:
        - name: main
          image: busybox
          command: [sleep, "600"]
          resources:
            requests: {cpu: "1", memory: 256Mi}
