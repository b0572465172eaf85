{{- if .Values.admission.enabled }}
{{- $name := printf "%s-admission" .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- $issuer := .Values.admission.issuerRef }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- if $issuer }}
  annotations: {cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}}
  {{- end }}
webhooks:
  # Sees only requests that set or change user.info, and fails closed, so an outage lets no forgery in.
  - name: user-info.admission.ykshim.io
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: &mutate
      service: {name: {{ $name }}, namespace: {{ $namespace }}, path: /mutate}
    namespaceSelector: &not-system
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ $namespace }}]}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status, replicationcontrollers]  # A status update can change annotations too.
      - operations: [CREATE, UPDATE]
        apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: &workloads [deployments, daemonsets, statefulsets, replicasets, jobs, cronjobs]
    matchConditions:
      - name: not-a-controller
        expression: >-
          !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
          && request.userInfo.username != 'system:kube-controller-manager'
      - name: user-info-changes
        expression: >-
          [[object, oldObject].map(o, o == null ? '' :
            (request.kind.kind == 'Pod' ? optional.of(o) : o.spec.?jobTemplate.orValue(o).spec.?template)
            .?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue(''))
          ].all(stamps, stamps[0] != stamps[1])
  # Sees every new pod and workload, and fails open, so an outage stops none of them.
  - name: route.admission.ykshim.io
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: *mutate
    namespaceSelector: *not-system
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers]
      - operations: [CREATE]
        apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: *workloads
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- if $issuer }}
  annotations: {cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}}
  {{- end }}
webhooks:
  # Fails open, so that the configuration can be mended during an outage.
  - name: configuration.admission.ykshim.io
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: {{ $name }}, namespace: {{ $namespace }}, path: /validate-conf}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ $namespace }}}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
    matchConditions:
      - name: ours
        expression: object.metadata.name in ['yunikorn-defaults', 'yunikorn-configs']
{{- end }}
