{{- $name := printf "%s-scheduler" .Release.Name }}
{{- $scaling := .Values.autoscaling }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  # What gangs are read from. Volcano's PodGroup has no status subresource.
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups, compositepodgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups/status, compositepodgroups/status], verbs: [patch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaimtemplates, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, patch, update, delete]
  # What a plan checks new work against.
  - {apiGroups: [""], resources: [resourcequotas, limitranges], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - mutatingadmissionpolicies
      - validatingadmissionpolicies
    verbs: [list]
  # Kubernetes 1.36 also asks for the second.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch, update]}
  {{- if or (eq .Values.preemptBy "eviction") $scaling.nodes }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if or (eq .Values.preemptBy "delete") .Values.gangPlaceholderPods }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- if .Values.gangPlaceholderPods }}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  {{- if .Values.http.authenticate }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
  {{- if $scaling.nodes }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [list, watch]}
  {{- end }}
---
{{ include "ykshim.binding" (list . $name $name "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames:
      - ykshim-{{ .Values.schedulerName }}-last-good
      - ykshim-{{ .Values.schedulerName }}-usage
      - ykshim-{{ .Values.schedulerName }}-usage-history
    verbs: [get, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ykshim-{{ .Values.schedulerName }}]
    verbs: [get, patch]
  # RBAC cannot confine a creation to one name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
{{ include "ykshim.binding" (list . $name $name .Release.Namespace) }}
{{- if not $scaling.controlKubeconfigSecret }}
{{- $groups := dict }}
{{- range $scaling.nodes }}
{{- $id := splitList ":" . | last | splitn "." 2 }}
{{- $_ := set $groups $id._0 (append (get $groups $id._0 | default list) $id._1) }}
{{- end }}
{{- range $namespace, $names := $groups }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}-groups, namespace: {{ $namespace }}}
rules:
  - apiGroups: [machine.sapcloud.io]
    resources: [machinedeployments, machinesets, machines, machineclasses]
    verbs: [list, watch]
  - {apiGroups: [machine.sapcloud.io], resources: [machinedeployments], resourceNames: {{ toJson $names }}, verbs: [get, patch]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [machine-controller-manager], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ range $names }}"ykshim-group-{{ . }}", {{ end }}]
    verbs: [get, patch, delete]
---
{{ include "ykshim.binding" (list $ $name (printf "%s-groups" $name) $namespace) }}
{{- end }}
{{- end }}
{{- if .Values.http.authenticate }}
---
# For people and for Prometheus. Bind it to whoever may look.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ .Release.Name }}-viewer}
rules:
  - {nonResourceURLs: [/metrics, /ykshim/*], verbs: [get]}
  # These take a body, and change nothing.
  - {nonResourceURLs: [/ykshim/api/v1/plan, /ykshim/ws/v1/validate-conf], verbs: [post]}
{{- end }}
