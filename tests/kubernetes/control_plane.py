"""A real etcd, API server, controller manager and scheduler, on loopback."""

import json
import secrets
import ssl
import urllib.error
import urllib.request
from contextlib import suppress

from broker.identity import new_identity
from tests.cluster.harness import Process

SERVER = "https://127.0.0.1:6443"
PROGRAMS = "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"
CONTROLLERS = "job,garbagecollector,serviceaccount,resourcequota,deployment,replicaset,statefulset"


class ControlPlane:
    def __init__(self, directory, keep, env):
        self.dir = directory
        self._token = secrets.token_hex(16)
        # Any certificate for 127.0.0.1 will do, and the broker's code makes one.
        identity = new_identity()
        self.ca, self.certificate, self.key = (directory / name for name in ("ca.crt", "tls.crt", "tls.key"))
        self.ca.write_text(identity.ca)
        self.certificate.write_text(identity.certificate)
        self.key.write_text(identity.key)
        self._tls = ssl.create_default_context(cafile=self.ca)
        (directory / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.admin_config = self.kubeconfig("admin", self._token)

        def start(program, **flags):
            arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            return keep(Process([program, *arguments], directory / f"{program}.log", env))

        start("etcd", data_dir=directory / "etcd")
        self.api_server = start(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=self.key,
            token_auth_file=directory / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=SERVER,
            service_account_key_file=self.certificate,
            service_account_signing_key_file=self.key,
            service_cluster_ip_range="10.96.0.0/24",
            kubelet_preferred_address_types="InternalIP",
        )
        self.wait_until_ready()
        shared = {"kubeconfig": self.admin_config, "leader_elect": "false", "secure_port": 0}
        start("kube-controller-manager", controllers=CONTROLLERS, kube_api_qps=200, **shared)
        start("kube-scheduler", **shared)

    def wait_until_ready(self):
        def is_ready():
            with suppress(OSError), self.open("GET", "/readyz"):
                return True

        self.api_server.wait_for(is_ready, 120)

    def kubeconfig(self, name, token, server=SERVER):
        path = self.dir / f"{name}.kubeconfig"
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "test", "cluster": {"server": server, "certificate-authority": str(self.ca)}}
            ],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(content))
        return path

    def open(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(SERVER + path, data, headers, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        return opener.open(request, timeout=60)

    def call(self, method, path, body=None):
        """None for an object that does not exist."""
        try:
            with self.open(method, path, body) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise AssertionError(error.read().decode()) from None

    def items(self, path):
        return self.call("GET", path)["items"]

    def token_of(self, account):
        path = f"/api/v1/namespaces/edgebroker/serviceaccounts/{account}/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]
