# Two brokers, of which one leads, and their Redis. They need site.yaml, and the Secrets of make-secrets.sh.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: broker
  namespace: edgebroker
spec:
  replicas: 2
  # A standby is never ready, so an update must not wait for one.
  strategy:
    rollingUpdate: {maxUnavailable: 100%, maxSurge: 0}
  selector:
    matchLabels: {app.kubernetes.io/name: edgebroker-broker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgebroker-broker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: edgebroker-broker}
      containers:
        - name: broker
          image: registry.example.org/edgebroker:0.1.0
          args:
            - broker
            - --state-dir=/var/lib/edgebroker
            - --advertise=$(ADDRESS)
          env:
            - name: ADDRESS
              valueFrom:
                secretKeyRef: {name: broker, key: address}
            - name: EDGEBROKER_STORE
              valueFrom:
                secretKeyRef: {name: redis, key: url}
          ports:
            - {name: grpc, containerPort: 7443}
            - {name: web, containerPort: 7444}
          # Only the leader is ready, so the Service leads to it alone.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: web, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {scheme: HTTPS, port: web, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /var/lib/edgebroker}
            - {name: identity, mountPath: /var/lib/edgebroker/identity.toml, subPath: identity.toml, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: identity, secret: {secretName: broker}}
---
apiVersion: v1
kind: Service
metadata:
  name: broker
  namespace: edgebroker
spec:
  type: LoadBalancer
  selector: {app.kubernetes.io/name: edgebroker-broker}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
    - {name: web, port: 7444, targetPort: web}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
  namespace: edgebroker
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: edgebroker-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: edgebroker-redis}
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
        - name: redis
          image: redis:7.4
          command: [redis-server, /etc/redis/password.conf]
          args: [--dir, /data, --appendonly, "yes", --appendfsync, always, --maxmemory, 2gb]
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            # Twice its own limit, since it forks to rewrite its file.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: password, mountPath: /etc/redis, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: password, secret: {secretName: redis}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
  namespace: edgebroker
spec:
  selector: {app.kubernetes.io/name: edgebroker-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis-for-brokers-alone
  namespace: edgebroker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: edgebroker-redis}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: edgebroker-broker}
