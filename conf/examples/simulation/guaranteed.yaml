# Research may take six GPUs back.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: batch
          - name: research
            resources:
              guaranteed:
                gpu.deviceclass.resource.k8s.io/devices: 6
