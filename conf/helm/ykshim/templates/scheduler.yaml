{{- $name := printf "%s-scheduler" .Release.Name }}
{{- $component := list . "scheduler" }}
{{- $http := .Values.http }}
{{- $visibility := .Values.visibility }}
{{- $scaling := .Values.autoscaling }}
{{- $tlsSecret := include "ykshim.httpSecret" . }}
{{- $scheme := $tlsSecret | empty | ternary "HTTP" "HTTPS" }}
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-defaults, namespace: {{ .Release.Namespace }}}
data:
  {{- range $key, $value := .Values.yunikornDefaults }}
  {{ $key | quote }}: {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
data:
  parameter-schemas.json: {{ toJson .Values.parameterSchemas | toJson }}
  node-groups.json: {{ toJson $scaling.nodeGroups | toJson }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "ykshim.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ykshim.podLabels" $component | nindent 8 }}
      annotations:
        # The files are read once, so a change must restart the pods.
        ykshim.io/files: {{ list .Values.parameterSchemas $scaling.nodeGroups | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "ykshim.pod" $component | nindent 6 }}
      containers:
        - {{- include "ykshim.container" $component | nindent 10 }}
          args:
            - run
            - --listen=0.0.0.0:{{ $http.port }}
            - --namespace={{ .Release.Namespace }}
            - --scheduler-name={{ .Values.schedulerName }}
            - --leader-elect
            - --advertise-host=$(POD_IP)
            - --lease-duration={{ .Values.leaseDuration }}
            - --device-placement={{ .Values.devicePlacement }}
            - --preempt-by={{ .Values.preemptBy }}
            - --log-format=json
            {{- with .Values.schedulableNodes }}
            - {{ printf "--node-selector=%s" . | quote }}
            {{- end }}
            {{- if .Values.gangPlaceholderPods }}
            - --gang-placeholder-pods
            {{- end }}
            {{- if .Values.parameterSchemas }}
            - --parameter-schemas=/etc/ykshim/files/parameter-schemas.json
            {{- end }}
            {{- range $scaling.nodes }}
            - {{ printf "--nodes=%s" . | quote }}
            {{- end }}
            {{- if $scaling.nodeGroups }}
            - --node-groups=/etc/ykshim/files/node-groups.json
            {{- end }}
            {{- if $scaling.controlKubeconfigSecret }}
            - --control-kubeconfig=/etc/ykshim/control/kubeconfig
            {{- end }}
            {{- if $tlsSecret }}
            - --tls-cert=/etc/ykshim/tls/tls.crt
            - --tls-key=/etc/ykshim/tls/tls.key
            {{- end }}
            {{- if $visibility.enabled }}
            - --visibility-listen=0.0.0.0:{{ $visibility.port }}
            - --visibility-service={{ $http.serviceName }}
            - --visibility-tls-cert=/etc/ykshim/visibility/tls.crt
            - --visibility-tls-key=/etc/ykshim/visibility/tls.key
            {{- end }}
            {{- if $http.authenticate }}
            - --auth=kubernetes
            {{- end }}
            {{- if .Values.journal.enabled }}
            - --journal=/var/lib/ykshim/journal
            - --journal-size={{ .Values.journal.size }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: http, containerPort: {{ $http.port }}}
            {{- if $visibility.enabled }}
            - {name: visibility, containerPort: {{ $visibility.port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: visibility, mountPath: /etc/ykshim/visibility, readOnly: true}
            - {name: files, mountPath: /etc/ykshim/files, readOnly: true}
            {{- if $tlsSecret }}
            - {name: tls, mountPath: /etc/ykshim/tls, readOnly: true}
            {{- end }}
            {{- if $scaling.controlKubeconfigSecret }}
            - {name: control, mountPath: /etc/ykshim/control, readOnly: true}
            {{- end }}
            {{- if .Values.journal.enabled }}
            - {name: journal, mountPath: /var/lib/ykshim/journal, subPathExpr: $(POD_NAME)}
            {{- end }}
      volumes:
        {{- if .Values.journal.enabled }}
        - {{ merge (dict "name" "journal") (.Values.journal.volume | default (dict "emptyDir" dict)) | toJson }}
        {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: visibility, secret: {secretName: {{ $name }}-tls}}
        - {name: files, configMap: {name: {{ $name }}}}
        {{- with $tlsSecret }}
        - {name: tls, secret: {secretName: {{ . }}}}
        {{- end }}
        {{- with $scaling.controlKubeconfigSecret }}
        - {name: control, secret: {secretName: {{ . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $http.serviceName }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "ykshim.selector" $component | nindent 4 }}
spec:
  selector: {{- include "ykshim.selector" $component | nindent 4 }}
  ports:
    - {name: http, port: {{ $http.port }}, targetPort: http}
    {{- if $visibility.enabled }}
    - {name: visibility, port: {{ $visibility.port }}, targetPort: visibility}
    {{- end }}
---
{{ include "ykshim.budget" $component }}
---
# Keeps the Lease's renewals from queueing behind a burst of bindings.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: {{ $name }}-leases}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 200
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}}]
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: ["*"]}
