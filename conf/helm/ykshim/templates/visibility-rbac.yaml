{{- $visibility := .Values.visibility }}
{{- if $visibility.enabled }}
# With a RoleBinding it shows the work of that namespace, and with a ClusterRoleBinding everything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name }}-user
  {{- if $visibility.aggregateToDefaultRoles }}
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
  {{- end }}
rules:
  - {apiGroups: [visibility.ykshim.io], resources: ["*"], verbs: [get, list]}
  # A plan changes nothing.
  - {apiGroups: [visibility.ykshim.io], resources: [plans], verbs: [create]}
---
# Lets the scheduler read how to recognise the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name }}-scheduler-front-proxy, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-scheduler, namespace: {{ .Release.Namespace }}}]
{{- end }}
