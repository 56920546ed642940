# What `edgebroker node --kubernetes` needs: a namespace for its jobs, and an account with these rights alone.
apiVersion: v1
kind: Namespace
metadata:
  name: edgebroker
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# Apart from the services, because whoever can make a pod in a namespace can read its Secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: edgebroker-jobs
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-ingress
  namespace: edgebroker-jobs
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: node
  namespace: edgebroker
---
# Free capacity is what nodes have, less what all pods ask for.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgebroker-read-capacity
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: edgebroker-read-capacity
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edgebroker-read-capacity}
subjects:
  - {kind: ServiceAccount, name: node, namespace: edgebroker}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: run-jobs
  namespace: edgebroker-jobs
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A job's payload and environment. Kubernetes deletes each with its Job.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Why a pod was refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: run-jobs
  namespace: edgebroker-jobs
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: run-jobs}
subjects:
  - {kind: ServiceAccount, name: node, namespace: edgebroker}
