{{- with .Values.metrics }}
{{- if .serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "mirrorhook.metadata" (dict "root" $ "name" "mirrorhook" "labels" .serviceMonitor.labels) | nindent 2 }}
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
  {{- include "mirrorhook.metadata" (dict "root" $ "name" "mirrorhook" "labels" .prometheusRule.labels) | nindent 2 }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "mirrorhook.metadata" (dict "root" $ "name" "mirrorhook-dashboard" "labels" .dashboard.labels) | nindent 2 }}
data:
  mirrorhook.json: |
    {{- $.Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
