# A pod goes to the queue that its `queue` label names, or else to a queue made for its namespace.
# After an edit, run: ykshim config check conf/queues.yaml
partitions:
  - name: default
    placementrules:
      - name: provided
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: default
