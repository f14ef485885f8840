{{- $external := include "mirrorhook.externalSecret" . }}
{{- if not $external }}
{{- /* Empty, so that rendering holds no key and never changes. The replicas fill it. */}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "mirrorhook.metadata" (dict "root" . "name" "mirrorhook-tls") | nindent 2 }}
type: Opaque
{{- else if .Values.tls.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "mirrorhook.metadata" (dict "root" . "name" "mirrorhook") | nindent 2 }}
spec:
  secretName: {{ $external }}
  commonName: mirrorhook
  dnsNames: [mirrorhook.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef:
    {{- toYaml (.Values.tls.certManager.issuerRef | default (dict "name" "mirrorhook" "kind" "Issuer")) | nindent 4 }}
{{- if not .Values.tls.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "mirrorhook.metadata" (dict "root" . "name" "mirrorhook") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
