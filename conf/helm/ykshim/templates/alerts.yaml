{{- with .Values.prometheusRule }}
{{- if .enabled }}
{{- /* The labels that the ServiceMonitor gives. */}}
{{- $ours := printf `job="%s", namespace="%s"` $.Values.http.serviceName $.Release.Namespace }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}-scheduler
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  groups:
    - name: ykshim
      rules:
        - alert: YkshimNotScheduling
          expr: absent(ykshim_ready{ {{- $ours -}} } == 1 and ykshim_leader{ {{- $ours -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No replica of ykshim is a ready leader, so no pod is scheduled.
            description: The /readyz of each replica says why.
        {{- if gt (int $.Values.replicas) 1 }}
        - alert: YkshimNoStandby
          expr: sum(ykshim_ready{ {{- $ours -}} }) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Only one replica of ykshim is ready.
            description: If it fails, nothing is scheduled until it has restarted.
        {{- end }}
        - alert: YkshimInvalidConfiguration
          expr: max(ykshim_configuration_valid{ {{- $ours -}} }) == 0
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: The latest queue configuration is invalid, and not in force.
            description: Run ykshim doctor to see the error.
        - alert: YkshimLongWait
          expr: max by (queue) (ykshim_longest_wait_seconds{ {{- $ours -}} }) > {{ int .longWaitSeconds }}
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ `A pod has waited for {{ $value | humanizeDuration }} in queue {{ $labels.queue }}.` | quote }}
            description: {{ `Run ykshim pods --waiting --queue {{ $labels.queue }}, and ykshim explain on the oldest.` | quote }}
        - alert: YkshimIdleGpusWhileWorkWaits
          expr: >-
            max by (resource) (ykshim_free_devices{ {{- $ours -}} }) > 0
            and max by (resource) (yunikorn_queue_resource{ {{- $ours }}, queue="root", state="pending"}) > 0
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: {{ `{{ $value }} of {{ $labels.resource }} are idle while pods wait for them.` | quote }}
            description: A quota, a selector or fragmentation is in the way. Run ykshim pods --waiting.
        - alert: YkshimWatchSilent
          expr: max by (resource) (ykshim_watch_age_seconds{ {{- $ours -}} }) > 300
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ `ykshim has not heard of {{ $labels.resource }} for {{ $value | humanizeDuration }}.` | quote }}
            description: It decides on old data. Check its connection to the API server and its permissions.
        - alert: YkshimSlowBindings
          expr: histogram_quantile(0.99, sum by (le) (rate(ykshim_bind_duration_seconds_bucket{ {{- $ours -}} }[10m]))) > 10
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The slowest bindings take more than 10 s.
            description: The API server, a volume provisioner or a DRA driver is slow.
        - alert: YkshimStuckObjects
          expr: max by (kind, state) (ykshim_stuck_objects{ {{- $ours -}} }) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ `{{ $value }} of kind {{ $labels.kind }} are stuck in the state {{ $labels.state }}.` | quote }}
            description: The route /ws/v1/scheduler/healthcheck names them.
        - alert: YkshimDrift
          expr: sum(increase(ykshim_drift_total{ {{- $ours -}} }[1h])) > 0 or max(ykshim_drift_unrepaired{ {{- $ours -}} }) > 0
          labels: {severity: info}
          annotations:
            summary: An audit found that the state of ykshim differed from the API server.
            description: Its log lists the differences. Please report them as a bug.
        - alert: YkshimInvalidDevicePool
          expr: max by (driver) (ykshim_device_pools{ {{- $ours }}, state="invalid"}) > 0
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: {{ `The driver {{ $labels.driver }} publishes a pool that cannot be used.` | quote }}
            description: Run ykshim devices -o wide to see why.
{{- end }}
{{- end }}
