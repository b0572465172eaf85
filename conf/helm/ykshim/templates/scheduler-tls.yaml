{{- $name := printf "%s-scheduler-tls" .Release.Name }}
{{- $service := printf "%s.%s" .Values.http.serviceName .Release.Namespace }}
{{- $hosts := list (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) $service .Values.http.serviceName "localhost" }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $data := $stored.data }}
{{- /* An upgrade keeps the certificate, unless the Service was renamed. The CA's key is not kept at all. */}}
{{- if ne (dig "metadata" "annotations" "ykshim.io/service" "" $stored) $service }}
{{- $ca := genCAWithKey (printf "%s-ca" $name) 3650 (genPrivateKey "ecdsa") }}
{{- $pair := genSignedCertWithKey $name (list "127.0.0.1") $hosts 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {ykshim.io/service: {{ $service }}}
type: kubernetes.io/tls
data: {{ toJson $data }}
