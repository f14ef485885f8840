{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "mirrorhook.metadata" (dict "root" $ "name" "mirrorhook") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mirrorhook}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := dict "webhook" .webhookFrom "metrics" .metricsFrom }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with $peers }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
  {{- with .egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
