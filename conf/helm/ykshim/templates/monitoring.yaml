{{- $name := printf "%s-scheduler" .Release.Name }}
{{- $http := .Values.http }}
{{- $tlsSecret := include "ykshim.httpSecret" . }}
{{- with .Values.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  selector:
    matchLabels: {{- include "ykshim.selector" (list $ "scheduler") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      scheme: {{ $tlsSecret | empty | ternary "http" "https" }}
      interval: {{ .interval }}
      {{- if .tlsConfig }}
      tlsConfig: {{ toJson .tlsConfig }}
      {{- else if $tlsSecret }}
      tlsConfig:
        ca: {secret: {name: {{ $tlsSecret }}, key: ca.crt}}
        serverName: {{ $http.serviceName }}.{{ $.Release.Namespace }}.svc
      {{- end }}
      {{- if .authorization }}
      authorization: {{ toJson .authorization }}
      {{- else if $http.authenticate }}
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- end }}
{{- end }}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-grafana-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.grafanaDashboard.labels }}
data:
  ykshim.json: {{ .Files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
