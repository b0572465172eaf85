# JSON Schemas for the opaque driver parameters of claims and device classes; see docs/reference/selectors.md.
# Once a driver is listed here, its parameters must have one of the listed apiVersions and kinds.
version: 1
schemas:
  - driver: gpu.example.com
    apiVersion: gpu.resource.example.com/v1alpha1
    kind: GpuConfig
    schema:
      type: object
      additionalProperties: false
      properties:
        sharing:
          type: object
          additionalProperties: false
          required: [strategy]
          properties:
            strategy:
              enum: [TimeSlicing, SpacePartitioning]
            timeSlicingConfig:
              type: object
              additionalProperties: false
              properties:
                interval:
                  enum: [Default, Short, Medium, Long]
            spacePartitioningConfig:
              type: object
              additionalProperties: false
              properties:
                partitionCount: {type: integer, minimum: 1, maximum: 64}

  - driver: gpu.example.com
    apiVersion: gpu.resource.example.com/v1alpha1
    kind: GpuLimits
    schema:
      type: object
      additionalProperties: false
      properties:
        powerWatts: {type: integer, minimum: 100, maximum: 700}
        pinnedMemory: {$ref: "#/$defs/bytes"}
        clientMemory:
          type: array
          maxItems: 48
          items: {$ref: "#/$defs/bytes"}
      $defs:
        bytes: {type: string, pattern: "^[0-9]+(Mi|Gi)$"}
