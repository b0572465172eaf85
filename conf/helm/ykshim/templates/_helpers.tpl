{{/* Each takes a list: the root context, and the name of a component. */}}

{{- define "ykshim.selector" -}}
app.kubernetes.io/name: ykshim
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ykshim.podLabels" -}}
{{ merge (include "ykshim.selector" . | fromYaml) (first .).Values.podLabels | toYaml }}
{{- end }}

{{- define "ykshim.pod" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClassName | quote }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
affinity: {{ toJson $values.affinity }}
# Or a Service named ykshim would set variables that read as flags.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "ykshim.selector" . | nindent 8 }}
{{- end }}

{{- define "ykshim.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: "{{ $root.Values.image.repository }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "ykshim.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ (first .).Release.Name }}-{{ last . }}, namespace: {{ (first .).Release.Namespace }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "ykshim.selector" . | nindent 6 }}
{{- end }}

{{/* Takes a list: the root context, the account, the role's name, and its namespace or "" for the whole cluster. */}}
{{- define "ykshim.binding" -}}
{{- $namespace := index . 3 -}}
{{- $kind := $namespace | empty | ternary "ClusterRole" "Role" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index . 2 }}}
subjects: [{kind: ServiceAccount, name: {{ index . 1 }}, namespace: {{ (first .).Release.Namespace }}}]
{{- end }}

{{/* Takes the root context. Gives the Secret that the HTTP port serves, or nothing for plain HTTP. */}}
{{- define "ykshim.httpSecret" -}}
{{ .Values.http.tlsSecret | default (.Values.http.authenticate | ternary (printf "%s-scheduler-tls" .Release.Name) "") }}
{{- end }}
