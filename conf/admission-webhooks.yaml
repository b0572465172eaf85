# What `ykshim admission` needs in a cluster, besides its Deployment and Service. See docs/admission.md.
apiVersion: v1
kind: ServiceAccount
metadata: {name: ykshim-admission, namespace: yunikorn}
---
# Created empty. The webhook keeps its certificates here.
apiVersion: v1
kind: Secret
metadata: {name: ykshim-admission, namespace: yunikorn}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: ykshim-admission, namespace: yunikorn}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [list, watch]
  - apiGroups: [""]  # Not needed with --tls-cert.
    resources: [secrets]
    resourceNames: [ykshim-admission]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: ykshim-admission, namespace: yunikorn}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ykshim-admission}
subjects: [{kind: ServiceAccount, name: ykshim-admission, namespace: yunikorn}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ykshim-admission}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]  # Not needed with --tls-cert.
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [ykshim-admission]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: ykshim-admission}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ykshim-admission}
subjects: [{kind: ServiceAccount, name: ykshim-admission, namespace: yunikorn}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: ykshim-admission}
webhooks:
  # Sees only requests that set or change user.info, and fails closed, so an outage lets no forgery in.
  - name: user-info.admission.ykshim.io
    failurePolicy: Fail
    timeoutSeconds: 5
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig: &mutate
      service: {name: ykshim-admission, namespace: yunikorn, path: /mutate}
    namespaceSelector: &not-system
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, yunikorn]}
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
metadata: {name: ykshim-admission}
webhooks:
  # Fails open, so that the configuration can be mended during an outage.
  - name: configuration.admission.ykshim.io
    failurePolicy: Ignore
    timeoutSeconds: 10
    sideEffects: None
    admissionReviewVersions: [v1]
    clientConfig:
      service: {name: ykshim-admission, namespace: yunikorn, path: /validate-conf}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: yunikorn}
    rules:
      - operations: [CREATE, UPDATE]
        apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
    matchConditions:
      - name: ours
        expression: object.metadata.name in ['yunikorn-defaults', 'yunikorn-configs']
