{{- if or .Values.admission.enabled .Values.admission.verifyUsers }}
{{- $name := printf "%s-admission" .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- $issuer := .Values.admission.issuerRef }}
{{- $component := list . "admission" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
---
{{- if $issuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $name }}.{{ $namespace }}.svc]
  issuerRef: {{ toJson $issuer }}
{{- else }}
# Created empty. The webhook keeps its certificates here.
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [list, watch]
  {{- if not $issuer }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, patch]}
  {{- end }}
---
{{ include "ykshim.binding" (list . $name $name $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- if not $issuer }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.visibility.enabled }}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1.visibility.ykshim.io], verbs: [get, delete]}
  {{- end }}
---
{{ include "ykshim.binding" (list . $name $name "") }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
spec:
  replicas: {{ .Values.admission.replicas }}
  selector:
    matchLabels: {{- include "ykshim.selector" $component | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ykshim.podLabels" $component | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "ykshim.pod" $component | nindent 6 }}
      containers:
        - {{- include "ykshim.container" $component | nindent 10 }}
          args:
            - admission
            - --listen=0.0.0.0:9089
            - --name={{ $name }}
            - --namespace={{ $namespace }}
            - --scheduler-name={{ .Values.schedulerName }}
            - --log-format=json
            {{- if not .Values.admission.enabled }}
            - --no-route
            {{- end }}
            {{- if .Values.visibility.enabled }}
            - --watch-visibility
            {{- end }}
            {{- if $issuer }}
            - --tls-cert=/etc/ykshim/tls/tls.crt
            - --tls-key=/etc/ykshim/tls/tls.key
            {{- end }}
          ports: [{name: https, containerPort: 9089}]
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.admission.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $issuer }}
            - {name: tls, mountPath: /etc/ykshim/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- if $issuer }}
        - {name: tls, secret: {secretName: {{ $name }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
spec:
  selector: {{- include "ykshim.selector" $component | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: https}]
---
{{ include "ykshim.budget" $component }}
{{- end }}
