apiVersion: v1
kind: Service
metadata:
  {{- include "mirrorhook.metadata" (dict "root" . "name" "mirrorhook") | nindent 2 }}
spec:
  selector: {app.kubernetes.io/name: mirrorhook}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
    - {name: metrics, port: 9090, targetPort: metrics, protocol: TCP}
