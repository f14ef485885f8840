apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "mirrorhook.clusterMetadata" (dict "root" . "name" "mirrorhook") | nindent 2 }}
  annotations:
    admissions.enforcer/disabled: "true"
webhooks:
  {{- range list
    (dict "name" "deny" "policy" "Fail" "operator" "NotIn")
    (dict "name" "open.deny" "policy" "Ignore" "operator" "In") }}
  - {{ include "mirrorhook.webhook" (dict "root" $ "name" .name "path" "/validate" "policy" .policy) | indent 4 | trim }}
    {{- include "mirrorhook.podRules" (list "CREATE" "UPDATE") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "mirrorhook.modeIs" "enforce" | indent 10 | trim }}
        - {{ include "mirrorhook.failOpen" (dict "root" $ "operator" .operator) | indent 10 | trim }}
    matchConditions:
      - name: brings-an-image
        expression: >-
          {{- include "mirrorhook.bringsAnImage" $ | nindent 10 }}
      - name: not-our-own
        expression: >-
          !(request.operation == 'CREATE' && request.namespace == '{{ $.Release.Namespace }}'
          && object.spec.?serviceAccountName.orValue('') == 'mirrorhook')
      - name: not-a-mirror-pod
        expression: >-
          !(request.operation == 'CREATE' && request.userInfo.username.startsWith('system:node:')
          && 'system:nodes' in request.userInfo.groups
          && 'kubernetes.io/config.mirror' in object.metadata.?annotations.orValue({}))
  {{- end }}
  {{- /* Here it sees each Pod once, with every sidecar injected. */}}
  - {{ include "mirrorhook.webhook" (dict "root" . "name" "audit" "path" "/audit" "policy" "Ignore") | indent 4 | trim }}
    {{- include "mirrorhook.podRules" (list "CREATE" "UPDATE") | nindent 4 }}
    namespaceSelector:
      {{- include "mirrorhook.narrowed" (dict "selector" .Values.namespaceSelector "expressions" (list (include "mirrorhook.modeIs" "audit" | fromYaml))) | nindent 6 }}
    objectSelector:
      {{- include "mirrorhook.objectSelector" . | nindent 6 }}
    matchConditions:
      - name: brings-an-image
        expression: >-
          {{- include "mirrorhook.bringsAnImage" . | nindent 10 }}
  {{- if .Values.validateRules }}
  - {{ include "mirrorhook.webhook" (dict "root" . "name" "rules" "path" "/validate-rules" "policy" "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps], scope: Namespaced}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    matchConditions:
      - name: holds-the-rules
        expression: object.metadata.name == '{{ include "mirrorhook.configMap" . }}'
  {{- end }}
