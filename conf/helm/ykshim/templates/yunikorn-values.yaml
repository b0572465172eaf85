{{- /* A schema can only say that a value is unknown. This says what to write instead. */}}
{{- $advice := dict
  "imagePullSecrets" "use image.pullSecrets"
  "replicaCount" "use replicas"
  "embedAdmissionController" "use admission.enabled"
  "admissionController" "use admission"
  "service" "use http.serviceName and http.port"
  "configuration" "put it in yunikornDefaults, under the key queues.yaml"
  "web" "the scheduler serves its own dashboard, so remove it"
  "enableWebService" "the scheduler serves its own dashboard, so remove it"
  "ingress" "create an Ingress for the Service http.serviceName yourself"
  "serviceAccount" "the chart names its own accounts after the release, so remove it"
  "pluginImage" "there is no plugin mode, so remove it"
  "enableSchedulerPlugin" "there is no plugin mode, so remove it"
  "hostNetwork" "the pods use the cluster's network, so remove it"
  "podSecurityContext" "the pods always meet the restricted standard, so remove it"
  "securityContext" "the pods always meet the restricted standard, so remove it"
  "goMemoryLimitPercentage" "ykshim is not a Go program, so remove it"
  "goGC" "ykshim is not a Go program, so remove it"
}}
{{- $found := list }}
{{- range $key, $text := $advice }}
{{- if hasKey $.Values $key }}
{{- $found = append $found (printf "\n- %s: %s" $key $text) }}
{{- end }}
{{- end }}
{{- if $found }}
{{- fail (printf "these are values of YuniKorn's chart, not of this one:%s" (join "" $found)) }}
{{- end }}
