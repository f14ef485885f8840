apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "mirrorhook.clusterMetadata" (list . "mirrorhook") | nindent 2 }}
webhooks:
  {{- range list (list "deny" "Fail" "NotIn") (list "open.deny" "Ignore" "In") }}
  - {{ include "mirrorhook.webhook" (list $ (first .) "/validate" (index . 1)) | indent 4 | trim }}
    {{- include "mirrorhook.podRules" (list "CREATE" "UPDATE") | nindent 4 }}
    namespaceSelector:
      matchExpressions:
        - {{ include "mirrorhook.modeIs" "enforce" | indent 10 | trim }}
        - {{ include "mirrorhook.failOpen" (list $ (last .)) | indent 10 | trim }}
    matchConditions:
      - name: brings-an-image
        expression: >-
          request.operation == 'CREATE'
          {{- range list "containers" "initContainers" "ephemeralContainers" }}
          || object.spec.?{{ . }}.orValue([]).map(c, c.image) != oldObject.spec.?{{ . }}.orValue([]).map(c, c.image)
          {{- end }}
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
  - {{ include "mirrorhook.webhook" (list . "audit" "/audit" "Ignore") | indent 4 | trim }}
    {{- include "mirrorhook.podRules" (list "CREATE" "UPDATE") | nindent 4 }}
    namespaceSelector:
      {{- include "mirrorhook.narrowed" (list .Values.namespaceSelector (list (include "mirrorhook.modeIs" "audit" | fromYaml))) | nindent 6 }}
    objectSelector:
      {{- include "mirrorhook.objectSelector" . | nindent 6 }}
  {{- if .Values.validateRules }}
  - {{ include "mirrorhook.webhook" (list . "rules" "/validate-rules" "Ignore") | indent 4 | trim }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps], scope: Namespaced}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    matchConditions:
      - name: holds-the-rules
        expression: object.metadata.name == '{{ include "mirrorhook.configMap" . }}'
  {{- end }}
