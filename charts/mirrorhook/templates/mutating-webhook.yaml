{{- $modes := list
  (dict "name" "rewrite" "path" "/mutate" "label" (include "mirrorhook.modeIs" "rewrite" | fromYaml))
  (dict "name" "enforce" "path" "/enforce" "label" (include "mirrorhook.modeIs" "enforce" | fromYaml)) }}
{{- if .Values.allNamespaces }}
{{- $unlabelled := dict "key" "mirrorhook.io/mode" "operator" "DoesNotExist" }}
{{- $modes = append $modes (dict "name" "unlabelled" "path" "/mutate" "label" $unlabelled) }}
{{- end }}
{{- $parts := list (dict "prefix" "" "policy" "Ignore" "operations" (list "CREATE" "UPDATE") "where" list) }}
{{- if eq .Values.failurePolicy "Fail" }}
{{- /* An UPDATE never fails closed: Jobs could not finish, nor Pods be deleted. */}}
{{- $closed := list (include "mirrorhook.failOpen" (dict "root" $ "operator" "NotIn") | fromYaml) }}
{{- $open := list (include "mirrorhook.failOpen" (dict "root" $ "operator" "In") | fromYaml) }}
{{- $parts = list
  (dict "prefix" "" "policy" "Fail" "operations" (list "CREATE") "where" $closed)
  (dict "prefix" "open." "policy" "Ignore" "operations" (list "CREATE") "where" $open)
  (dict "prefix" "update." "policy" "Ignore" "operations" (list "UPDATE") "where" list) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "mirrorhook.clusterMetadata" (dict "root" . "name" "mirrorhook") | nindent 2 }}
  annotations:
    {{- /* AKS would otherwise take kube-system out of the selectors, and Helm 4 would then refuse to upgrade. */}}
    admissions.enforcer/disabled: "true"
webhooks:
  {{- range $mode := $modes }}
  {{- range $parts }}
  - {{ include "mirrorhook.webhook" (dict "root" $ "name" (print .prefix $mode.name) "path" $mode.path "policy" .policy) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- include "mirrorhook.podRules" .operations | nindent 4 }}
    namespaceSelector:
      {{- include "mirrorhook.narrowed" (dict "selector" $.Values.namespaceSelector "expressions" (prepend .where $mode.label)) | nindent 6 }}
    objectSelector:
      {{- include "mirrorhook.objectSelector" $ | nindent 6 }}
    {{- if has "UPDATE" .operations }}
    {{- include "mirrorhook.concernsUs" $ | nindent 4 }}
    {{- end }}
  {{- end }}
  {{- end }}
