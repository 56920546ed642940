# The trainer. It needs site.yaml, and its credential in the Secret "trainer".
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
  namespace: edgebroker
spec:
  serviceName: trainer
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: edgebroker-trainer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgebroker-trainer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trainer
          image: registry.example.org/edgebroker-trainer:0.1.0
          args:
            - trainer
            - --config=/etc/edgebroker/credential.toml
            - --state-dir=/var/lib/edgebroker/trainer
            - --metrics-port=7446
            - --metrics-host=0.0.0.0
          ports:
            - {name: metrics, containerPort: 7446}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: credential, mountPath: /etc/edgebroker, readOnly: true}
            - {name: state, mountPath: /var/lib/edgebroker}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: credential, secret: {secretName: trainer}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
