{{- $modes := list (list "rewrite" "/mutate" (include "mirrorhook.modeIs" "rewrite" | fromYaml)) }}
{{- $modes = append $modes (list "enforce" "/enforce" (include "mirrorhook.modeIs" "enforce" | fromYaml)) }}
{{- if .Values.allNamespaces }}
{{- $modes = append $modes (list "unlabelled" "/mutate" (dict "key" "mirrorhook.io/mode" "operator" "DoesNotExist")) }}
{{- end }}
{{- $parts := list (dict "prefix" "" "policy" "Ignore" "operations" (list "CREATE" "UPDATE") "where" list) }}
{{- if eq .Values.failurePolicy "Fail" }}
{{- /* An UPDATE never fails closed: Jobs could not finish, nor Pods be deleted. */}}
{{- $closed := list (include "mirrorhook.failOpen" (list $ "NotIn") | fromYaml) }}
{{- $open := list (include "mirrorhook.failOpen" (list $ "In") | fromYaml) }}
{{- $parts = list
  (dict "prefix" "" "policy" "Fail" "operations" (list "CREATE") "where" $closed)
  (dict "prefix" "open." "policy" "Ignore" "operations" (list "CREATE") "where" $open)
  (dict "prefix" "update." "policy" "Ignore" "operations" (list "UPDATE") "where" list) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "mirrorhook.clusterMetadata" (list . "mirrorhook") | nindent 2 }}
webhooks:
  {{- range $mode := $modes }}
  {{- range $parts }}
  - {{ include "mirrorhook.webhook" (list $ (print .prefix (first $mode)) (index $mode 1) .policy) | indent 4 | trim }}
    reinvocationPolicy: IfNeeded
    {{- include "mirrorhook.podRules" .operations | nindent 4 }}
    namespaceSelector:
      {{- include "mirrorhook.narrowed" (list $.Values.namespaceSelector (prepend .where (last $mode))) | nindent 6 }}
    objectSelector:
      {{- include "mirrorhook.objectSelector" $ | nindent 6 }}
  {{- end }}
  {{- end }}
