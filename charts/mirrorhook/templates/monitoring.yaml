{{- with .Values.metrics }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mirrorhook.metadata" (list $ "mirrorhook" .serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mirrorhook}
  endpoints:
    - {port: metrics, interval: {{ .serviceMonitor.interval }}}
{{- end }}
{{- if .prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "mirrorhook.metadata" (list $ "mirrorhook" .prometheusRule.labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mirrorhook.metadata" (list $ "mirrorhook-dashboard" .dashboard.labels) | nindent 2 }}
data:
  mirrorhook.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
