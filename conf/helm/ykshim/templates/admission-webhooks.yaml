{{- if or .Values.admission.enabled .Values.admission.verifyUsers }}
{{- $name := printf "%s-admission" .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- $issuer := .Values.admission.issuerRef }}
{{- $queueKeys := list "yunikorn.apache.org/queue" "queue" "kueue.x-k8s.io/queue-name" "scheduling.volcano.sh/queue-name" "volcano.sh/queue-name" | toJson }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- if $issuer }}
  annotations: {cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}}
  {{- end }}
webhooks:
  # Sees only what sets or changes user.info, newly names this scheduler, or changes the containers or the queue of a
  # workload that has a user. It fails closed, so that an outage lets in neither a forged user nor a pod without one.
  - name: user-info.admission.ykshim.io
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: &mutate
      service: {name: {{ $name }}, namespace: {{ $namespace }}, path: /mutate}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        # A status update and a binding can change a pod's annotations too.
        resources: [pods, pods/status, pods/binding, bindings, replicationcontrollers]
      - operations: [CREATE, UPDATE]
        apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: &workloads [deployments, daemonsets, statefulsets, replicasets, jobs, cronjobs]
    matchConditions:
      - name: not-a-controller
        expression: >-
          !request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
          && request.userInfo.username != 'system:kube-controller-manager'
          && request.userInfo.username != 'system:serviceaccount:{{ $namespace }}:{{ .Release.Name }}-scheduler'
      - name: user-info-changes-or-is-needed
        expression: >-
          [[object, oldObject].map(o, o == null ? optional.none() : request.kind.kind in ['Pod', 'Binding']
            ? optional.of(o) : o.spec.?jobTemplate.orValue(o).spec.?template)
          ].all(pods,
            [pods.map(p, p.?metadata.?annotations[?'yunikorn.apache.org/user.info'].orValue(''))].all(s, s[0] != s[1])
            || pods.map(p, p.?spec.?schedulerName.orValue('') == {{ .Values.schedulerName | squote }}) == [true, false]
            || request.kind.kind != 'Pod'
              && pods.all(p, p.?metadata.?annotations[?'yunikorn.apache.org/user.info'].hasValue())
              && ([pods.map(p, [p.?spec.?containers.orValue([]), p.?spec.?initContainers.orValue([])])].all(c, c[0] != c[1])
                || {{ $queueKeys }}.exists(key,
                  [pods.map(p, [p.?metadata.?labels[?key].orValue(''), p.?metadata.?annotations[?key].orValue('')])].all(q, q[0] != q[1]))))
  {{- if .Values.admission.enabled }}
  # Sees every new pod and workload, and fails open, so an outage stops none of them.
  - name: route.admission.ykshim.io
    failurePolicy: Ignore
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: *mutate
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ $namespace }}]}
    rules:
      - operations: [CREATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, replicationcontrollers]
      - operations: [CREATE]
        apiGroups: [apps, batch]
        apiVersions: [v1]
        resources: *workloads
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  {{- if $issuer }}
  annotations: {cert-manager.io/inject-ca-from: {{ $namespace }}/{{ $name }}}
  {{- end }}
webhooks:
  # Fails open, so that the configuration can be fixed during an outage.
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
