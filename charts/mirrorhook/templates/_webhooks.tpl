{{/* The user's selector with more expressions. Takes (list SELECTOR EXPRESSIONS). */}}
{{- define "mirrorhook.narrowed" -}}
{{- $own := first . | default dict }}
{{- $selector := dict "matchExpressions" (concat (last .) ($own.matchExpressions | default list)) }}
{{- with $own.matchLabels }}{{ $_ := set $selector "matchLabels" . }}{{ end }}
{{- toYaml $selector }}
{{- end }}

{{/* Our own Pods must start while no replica is there to answer. */}}
{{- define "mirrorhook.objectSelector" -}}
{{- $notOurs := dict "key" "app.kubernetes.io/name" "operator" "NotIn" "values" (list "mirrorhook") }}
{{- include "mirrorhook.narrowed" (list .Values.objectSelector (list $notOurs)) }}
{{- end }}

{{/* A selector as `kubectl -l` takes it, so that the healer sees what the webhooks see. */}}
{{- define "mirrorhook.selectorText" -}}
{{- $terms := list }}
{{- range $key, $value := .matchLabels }}{{ $terms = append $terms (printf "%s=%s" $key $value) }}{{ end }}
{{- range .matchExpressions }}
{{- $set := printf "%s %s (%s)" .key (lower .operator) (join "," .values) }}
{{- $terms = append $terms (get (dict "Exists" .key "DoesNotExist" (print "!" .key)) .operator | default $set) }}
{{- end }}
{{- join "," $terms }}
{{- end }}

{{/* Takes (list $ OPERATOR): In or NotIn the namespaces that never fail closed. */}}
{{- define "mirrorhook.failOpen" -}}
{{- $names := append ((first .).Values.failOpenNamespaces | default list) (first .).Release.Namespace | uniq }}
{{- toYaml (dict "key" "kubernetes.io/metadata.name" "operator" (last .) "values" $names) }}
{{- end }}

{{/*
Takes (list $ NAME PATH FAILURE_POLICY). Defaults are spelled out and caBundle is left to the
server, so that GitOps tools see no drift.
*/}}
{{- define "mirrorhook.webhook" -}}
{{- $root := first . -}}
name: {{ index . 1 }}.mirrorhook.io
admissionReviewVersions: [v1]
clientConfig:
  service: {name: mirrorhook, namespace: {{ $root.Release.Namespace | quote }}, path: {{ index . 2 }}, port: 443}
failurePolicy: {{ index . 3 }}
matchPolicy: Equivalent
sideEffects: None
timeoutSeconds: {{ $root.Values.timeoutSeconds }}
{{- end }}

{{/* Takes the operations on Pods. Debug containers go with CREATE. */}}
{{- define "mirrorhook.podRules" -}}
rules:
  - {apiGroups: [""], apiVersions: [v1], operations: [{{ join ", " . }}], resources: [pods], scope: Namespaced}
  {{- if has "CREATE" . }}
  - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers], scope: Namespaced}
  {{- end }}
{{- end }}

{{- define "mirrorhook.modeIs" -}}
{{ toYaml (dict "key" "mirrorhook.io/mode" "operator" "In" "values" (list .)) }}
{{- end }}
