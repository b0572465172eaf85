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
# The replicas create the APIService while they serve it, and this role owns it. Its fixed name makes Helm refuse a
# second release.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: visibility.ykshim.io}
rules:
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    resourceNames: [v1.visibility.ykshim.io]
    verbs: [get, create, patch, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [visibility.ykshim.io], verbs: [get]}
---
{{ include "ykshim.binding" (list . (printf "%s-scheduler" .Release.Name) "visibility.ykshim.io" "") }}
---
# Lets the scheduler read how to recognise the API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ .Release.Name }}-scheduler-front-proxy, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-scheduler, namespace: {{ .Release.Namespace }}}]
{{- end }}
