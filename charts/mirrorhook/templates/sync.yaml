{{- with .Values.sync }}
{{- if .enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "mirrorhook.metadata" (list $ "mirrorhook-sync") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "mirrorhook.clusterMetadata" (list $ "mirrorhook-sync") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods, replicationcontrollers, nodes], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, daemonsets, statefulsets, replicasets], verbs: [list]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}
---
{{ include "mirrorhook.binding" (list $ "ClusterRole" "mirrorhook-sync") }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "mirrorhook.metadata" (list $ "mirrorhook-sync") | nindent 2 }}
spec:
  schedule: {{ quote .schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # The command retries by itself, and the next run goes on from where this one stopped.
      backoffLimit: 0
      template:
        metadata:
          labels: {app.kubernetes.io/name: mirrorhook-sync, mirrorhook.io/mode: skip}
        spec:
          serviceAccountName: mirrorhook-sync
          restartPolicy: Never
          {{- include "mirrorhook.podBasics" $ | nindent 10 }}
          containers:
            - name: sync
              {{- include "mirrorhook.containerBasics" $ | nindent 14 }}
              {{- $args := list "sync" "--cluster" "--rules=/config/rules.yaml" }}
              {{- if .caConfigMap }}{{ $args = append $args "--ca-file=/config/ca.crt" }}{{ end }}
              args: {{ concat $args .args | toJson }}
              env: {{ prepend .env (dict "name" "DOCKER_CONFIG" "value" "/config") | toJson }}
              resources: {{ toJson .resources }}
              volumeMounts:
                - {name: config, mountPath: /config, readOnly: true}
          volumes:
            - name: config
              projected:
                defaultMode: 420
                sources:
                  - configMap:
                      name: {{ include "mirrorhook.configMap" $ | quote }}
                      items: [{key: rules.yaml, path: rules.yaml}]
                  {{- with .dockerConfigSecret }}
                  - secret:
                      name: {{ quote . }}
                      items: [{key: .dockerconfigjson, path: config.json}]
                  {{- end }}
                  {{- with .caConfigMap }}
                  - configMap:
                      name: {{ quote . }}
                      items: [{key: ca.crt, path: ca.crt}]
                  {{- end }}
{{- end }}
{{- end }}
