# Three teams share 32 GPUs, of which 16 are H100s.
#
# <class>.deviceclass.resource.k8s.io/devices counts the devices of a DeviceClass. Here the class `gpu` selects every
# GPU and `h100` only the H100s. An H100 counts toward both, whichever class its claim asked through.
partitions:
  - name: default
    nodesortpolicy:
      type: binpacking  # keeps whole nodes free for large jobs
    placementrules:
      # The pod's `queue` label, if it names a queue that the user may use.
      - name: provided
      # Otherwise a small queue for the pod's namespace.
      - name: tag
        value: namespace
        create: true
        parent:
          name: fixed
          value: root.sandbox
    queues:
      - name: root
        adminacl: " platform"  # a leading space means groups only
        queues:
          # Serving goes first, and is never preempted.
          - name: inference
            submitacl: " inference"
            properties:
              priority.offset: "100"
              preemption.policy: disabled
            resources:
              guaranteed:
                gpu.deviceclass.resource.k8s.io/devices: 8
              max:
                gpu.deviceclass.resource.k8s.io/devices: 12
                h100.deviceclass.resource.k8s.io/devices: 4

          # Each team may borrow idle GPUs up to its max, and takes its guarantee back by preemption.
          - name: research
            resources:
              guaranteed:
                gpu.deviceclass.resource.k8s.io/devices: 20
              max:
                gpu.deviceclass.resource.k8s.io/devices: 28
            queues:
              - name: language
                submitacl: " language"
                resources:
                  guaranteed:
                    gpu.deviceclass.resource.k8s.io/devices: 12
                    h100.deviceclass.resource.k8s.io/devices: 8
                  max:
                    gpu.deviceclass.resource.k8s.io/devices: 24
              - name: vision
                submitacl: " vision"
                resources:
                  guaranteed:
                    gpu.deviceclass.resource.k8s.io/devices: 8
                  max:
                    gpu.deviceclass.resource.k8s.io/devices: 16
                    h100.deviceclass.resource.k8s.io/devices: 8
                limits:
                  - limit: No one person fills the queue
                    users: ["*"]
                    maxapplications: 10
                    maxresources:
                      gpu.deviceclass.resource.k8s.io/devices: 8

          # Open to everyone, with no guarantee and no H100s.
          - name: sandbox
            parent: true
            submitacl: "*"
            resources:
              max:
                gpu.deviceclass.resource.k8s.io/devices: 4
                h100.deviceclass.resource.k8s.io/devices: 0
            childtemplate:
              maxapplications: 5
              resources:
                max:
                  vcore: 16
                  memory: 64Gi
                  gpu.deviceclass.resource.k8s.io/devices: 1
