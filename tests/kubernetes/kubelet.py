"""The one stand-in: a kubelet that runs a job's container as a plain process, with no image."""

import base64
import http.server
import json
import os
import re
import signal
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from urllib.parse import parse_qsl, urlsplit

NAMESPACE = "/api/v1/namespaces/edgebroker-jobs"
PORT = 10250
# Each image that can be "pulled", with its entry point.
IMAGES = {"busybox:1.37": ["sh"], "example.org/reverse:1": ["sh", "-c", 'rev "$EDGEBROKER_PAYLOAD"']}


def expand(text, variables):
    """Kubernetes' rule for commands and variables."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: variables.get(m[1], m[0]) if m[1] else "$", text)


def environment_of(container, read_secret):
    variables = {}
    for entry in container.get("env", ()):
        if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
            variables[entry["name"]] = read_secret(reference["name"])[reference["key"]].decode()
        else:
            variables[entry["name"]] = expand(entry.get("value", ""), variables)
    return variables


def secret_data(plane, namespace, name):
    secret = plane.call("GET", f"{namespace}/secrets/{name}")
    return {key: base64.b64decode(value) for key, value in secret["data"].items()}


def _now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Kubelet:
    def __init__(self, plane, directory):
        self.plane, self.dir = plane, directory
        self.pods = {}
        self.processes = {}
        self._stopping = threading.Event()
        # While this is clear, pods stay pending, as during a long pull.
        self.may_start = threading.Event()
        self.may_start.set()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", PORT), _LogHandler)
        self._server.kubelet = self
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.key)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        for target in self._server.serve_forever, self._watch:
            threading.Thread(target=target, daemon=True).start()

    def stop(self):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for process in self.processes.values():
            _signal(process, signal.SIGKILL)

    def add_machine(self, name, cpu, labels=None, taints=()):
        size = {"cpu": cpu, "memory": "8Gi", "pods": "110"}
        status = {
            "capacity": size,
            "allocatable": size,
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}},
        }
        self.plane.call(
            "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
        )
        # Also lifts the taint that a new node has until it is ready.
        self.plane.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

    def _watch(self):
        while not self._stopping.wait(0.1):
            path = f"{NAMESPACE}/pods?watch=true&fieldSelector=spec.nodeName!="
            with suppress(OSError, HTTPException, ValueError), self.plane.open("GET", path) as events:
                for event in map(json.loads, events):
                    if event["type"] == "ERROR":
                        break
                    name = event["object"]["metadata"]["name"]
                    is_new, self.pods[name] = name not in self.pods, event["object"]
                    if is_new:
                        threading.Thread(target=self._live, args=(name,), daemon=True).start()

    def _live(self, name):
        (container,) = self.pods[name]["spec"]["containers"]
        while not self.may_start.wait(0.02) and self._grace(name) is None:
            pass
        if self._grace(name) is not None:
            pass
        elif container["image"] in IMAGES:
            self._run(name, container)
        else:
            waiting = {"reason": "ErrImagePull", "message": f"{container['image']}: not found"}
            self._report(name, "Pending", {"waiting": waiting})
        while self._grace(name) is None and not self._stopping.wait(0.02):
            pass
        self._insist("DELETE", f"{NAMESPACE}/pods/{name}?gracePeriodSeconds=0")

    def _grace(self, name):
        return self.pods[name]["metadata"].get("deletionGracePeriodSeconds")

    def _run(self, name, container):
        started = {"startedAt": _now()}
        try:
            process = self.processes[name] = self._start(name, container)
        except OSError:
            ended = {"exitCode": 128, "reason": "StartError", "message": "executable file not found in $PATH"}
            return self._report(name, "Failed", {"terminated": ended})
        self._report(name, "Running", {"running": started})
        while process.poll() is None and self._grace(name) is None:
            time.sleep(0.02)
        _signal(process, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(self._grace(name))
        _signal(process, signal.SIGKILL)
        code = 128 - code if (code := process.wait()) < 0 else code
        ended = {
            **started,
            "finishedAt": _now(),
            "exitCode": code,
            "reason": "Error" if code else "Completed",
        }
        return self._report(name, "Failed" if code else "Succeeded", {"terminated": ended})

    def _start(self, name, container):
        root = self.dir / name
        root.mkdir(parents=True)
        (root / "log").touch()
        variables = environment_of(container, lambda secret: secret_data(self.plane, NAMESPACE, secret))
        command = [expand(part, variables) for part in container.get("command", ())] or IMAGES[
            container["image"]
        ]
        mounted_at = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        for volume in self.pods[name]["spec"]["volumes"]:
            for item in volume.get("secret", {}).get("items", ()):
                file, inside = root / item["path"], f"{mounted_at[volume['name']]}/{item['path']}"
                file.write_bytes(
                    secret_data(self.plane, NAMESPACE, volume["secret"]["secretName"])[item["key"]]
                )
                # In place of a mount.
                command = [part.replace(inside, str(file)) for part in command]
                variables = {key: value.replace(inside, str(file)) for key, value in variables.items()}
        with (root / "log").open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            env = {"PATH": os.defpath, **variables}
            return subprocess.Popen(command, cwd=root, env=env, start_new_session=True, **streams)

    def _report(self, name, phase, state):
        container = {
            "name": "job",
            "state": state,
            "ready": False,
            "restartCount": 0,
            "image": "",
            "imageID": "",
        }
        status = {"phase": phase, "containerStatuses": [container]}
        self._insist("PATCH", f"{NAMESPACE}/pods/{name}/status", {"status": status})

    def _insist(self, *request):
        while not self._stopping.is_set():
            with suppress(OSError, HTTPException, AssertionError):
                return self.plane.call(*request)
            time.sleep(0.1)
        return None


def _signal(process, number):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)


class _LogHandler(http.server.BaseHTTPRequestHandler):
    """GET /containerLogs/NAMESPACE/POD/CONTAINER, which the API server passes on."""

    def do_GET(self):
        url = urlsplit(self.path)
        name, query = url.path.split("/")[3], dict(parse_qsl(url.query))
        kubelet, room = self.server.kubelet, int(query.get("limitBytes", 1 << 30))
        process = kubelet.processes.get(name)
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), (kubelet.dir / name / "log").open("rb") as log:
            while room:
                goes_on = query.get("follow") == "true" and process and process.returncode is None
                room -= self.wfile.write(log.read(room)) or 0
                if not goes_on:
                    break
                time.sleep(0.02)

    def log_message(self, *_):
        pass
