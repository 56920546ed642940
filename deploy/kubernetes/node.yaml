# The node, inside the cluster that it offers. It needs site.yaml, and its credential in the Secret "node".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: node
  namespace: edgebroker
spec:
  replicas: 1
  # A name has one process at a time. Jobs run on meanwhile, and the new process adopts them.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: edgebroker-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgebroker-node}
    spec:
      serviceAccountName: node
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: node
          image: registry.example.org/edgebroker:0.1.0
          args:
            - node
            - --kubernetes
            - --config=/etc/edgebroker/credential.toml
            - --state-dir=/var/lib/edgebroker/node
            - --metrics-port=7445
            - --metrics-host=0.0.0.0
          ports:
            - {name: metrics, containerPort: 7445}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: credential, mountPath: /etc/edgebroker, readOnly: true}
            - {name: state, mountPath: /var/lib/edgebroker}
      volumes:
        - {name: credential, secret: {secretName: node}}
        - {name: state, emptyDir: {}}
