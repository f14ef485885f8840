{{/* The user's `selector`, with more `expressions`. */}}
{{- define "mirrorhook.narrowed" -}}
{{- $own := .selector | default dict }}
{{- $selector := dict "matchExpressions" (concat .expressions ($own.matchExpressions | default list)) }}
{{- with $own.matchLabels }}{{ $_ := set $selector "matchLabels" . }}{{ end }}
{{- toYaml $selector }}
{{- end }}

{{/* Our own Pods must start while no replica is there to answer. */}}
{{- define "mirrorhook.objectSelector" -}}
{{- $notOurs := dict "key" "app.kubernetes.io/name" "operator" "NotIn" "values" (list "mirrorhook") }}
{{- include "mirrorhook.narrowed" (dict "selector" .Values.objectSelector "expressions" (list $notOurs)) }}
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

{{/* Takes `root`, and the `operator` In or NotIn, for the namespaces that never fail closed. */}}
{{- define "mirrorhook.failOpen" -}}
{{- $names := append (.root.Values.failOpenNamespaces | default list) .root.Release.Namespace | uniq }}
{{- toYaml (dict "key" "kubernetes.io/metadata.name" "operator" .operator "values" $names) }}
{{- end }}

{{/*
Takes `root`, `name`, `path` and `policy`. Defaults are spelled out and caBundle is left to the
server, so that GitOps tools see no drift.
*/}}
{{- define "mirrorhook.webhook" -}}
name: {{ .name }}.mirrorhook.io
admissionReviewVersions: [v1]
clientConfig:
  service: {name: mirrorhook, namespace: {{ .root.Release.Namespace | quote }}, path: {{ .path }}, port: 443}
failurePolicy: {{ .policy }}
matchPolicy: Equivalent
sideEffects: None
timeoutSeconds: {{ .root.Values.timeoutSeconds }}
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

{{/* In CEL: whether a request creates a Pod or changes a container's image. */}}
{{- define "mirrorhook.bringsAnImage" -}}
request.operation == 'CREATE'
{{- range list "containers" "initContainers" "ephemeralContainers" }}
|| object.spec.?{{ . }}.orValue([]).map(c, c.image) != oldObject.spec.?{{ . }}.orValue([]).map(c, c.image)
{{- end }}
{{- end }}

{{/* Most updates change a label or a finalizer, and the API server need not ask us about those. */}}
{{- define "mirrorhook.concernsUs" -}}
matchConditions:
  - name: changes-an-image-or-our-annotations
    expression: >-
      {{- include "mirrorhook.bringsAnImage" . | nindent 6 }}
      || object.spec.?volumes.orValue([]).map(v, v.?image.?reference.orValue(''))
      != oldObject.spec.?volumes.orValue([]).map(v, v.?image.?reference.orValue(''))
      || ['mirrorhook.io/original-images', 'mirrorhook.io/failed-images', 'mirrorhook.io/move'].exists(key,
      object.metadata.?annotations[?key].orValue('') != oldObject.metadata.?annotations[?key].orValue(''))
{{- end }}
