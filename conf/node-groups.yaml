# For `--node-groups`: what a MachineClass cannot say about a group's nodes. See docs/reference/node-groups.md.
version: 1
groups:
  default.cpu-z1:
    # Kept back for the kubelet and the system. DaemonSets are counted besides.
    reserved:
      cpu: 80m
      memory: 1Gi
  default.gpu-z1:
    reserved:
      cpu: 1
      memory: 4Gi
    # What the driver will publish for each node, so that the group can start from zero.
    slices:
      - driver: gpu.example.com
        devices:
          - name: gpu
            count: 4 # gpu-0 to gpu-3
            attributes:
              model: {string: a100}
            capacity:
              memory: {value: 80Gi}
