"""The Job and the Secret that stand for one attempt, and how a later node process reads them back."""

import base64
import hashlib
import math
from dataclasses import dataclass

from edgebroker.limits import MIB
from node_exporter.jobs.attempt import Plan
from node_exporter.kubernetes.api import Object
from node_exporter.outbox import Key
from node_exporter.spawn.wire import GRACE_SECONDS

FORMAT = "1"
OWNER_LABEL = "edgebroker/owner"
CONTAINER = "job"
PAYLOAD_PATH = "/edgebroker/payload"
MAX_SECRET_BYTES = MIB
NOBODY = 65534
# The kernel cannot hold a container to less.
MIN_LIMIT_MILLICORES = 10
# From a Job's creation to its container's start, which may include pulling a large image.
START_SECONDS = 15 * 60
# For when no node process comes back to collect the result.
KEEP_FINISHED_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ImagePlan(Plan):
    image: str
    host: str


def fingerprint(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Ticket:
    """Which attempt a Job is. It is kept in the Job's annotations, so adoption needs no disk."""

    owner: str
    store_id: str
    key: Key
    host: str
    time_limit: float

    @property
    def name(self) -> str:
        return f"edgebroker-{self.key[0]}-{self.key[1]}-{fingerprint(self.owner, self.store_id)}"

    def annotations(self) -> dict[str, str]:
        return {
            "edgebroker/format": FORMAT,
            "edgebroker/store": self.store_id,
            "edgebroker/job": str(self.key[0]),
            "edgebroker/attempt": str(self.key[1]),
            "edgebroker/host": self.host,
            "edgebroker/time-limit": repr(self.time_limit),
        }

    @classmethod
    def of(cls, job: Object) -> "Ticket | None":
        """None for a Job that this release did not make, such as someone's copy of one."""
        metadata = job["metadata"]
        try:
            notes = {key.removeprefix("edgebroker/"): text for key, text in metadata["annotations"].items()}
            key = int(notes["job"]), int(notes["attempt"])
            owner = metadata["labels"][OWNER_LABEL]
            ticket = cls(owner, notes["store"], key, notes["host"], float(notes["time-limit"]))
            return ticket if notes["format"] == FORMAT and ticket.name == metadata["name"] else None
        except (KeyError, ValueError):
            return None


def private_data(plan: Plan, payload: bytes) -> dict[str, bytes]:
    """The job's own environment and its payload, which must not show in a Job or a pod."""
    variables = {f"env.{number}": value.encode() for number, value in enumerate(plan.recipe[2].values())}
    return variables | ({"payload": payload} if payload else {})


def secret_for(job: Object, data: dict[str, bytes]) -> Object:
    """Owned by its Job, so that Kubernetes deletes it too."""
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    return {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "immutable": True,
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def _literal(text: str) -> str:
    """Kubernetes would expand $(NAME)."""
    return text.replace("$", "$$")


def _environment(ticket: Ticket, plan: ImagePlan, has_payload: bool) -> list[Object]:
    plain = {
        **plan.recipe[1],
        "HOME": "/tmp",
        "TMPDIR": "/tmp",
        "EDGEBROKER_PAYLOAD": PAYLOAD_PATH if has_payload else "/dev/null",
    }
    values: dict[str, Object] = {name: {"value": _literal(value)} for name, value in plain.items()}
    for number, name in enumerate(plan.recipe[2]):
        values[name] = {"valueFrom": {"secretKeyRef": {"name": ticket.name, "key": f"env.{number}"}}}
    values["EDGEBROKER_JOB_ID"] = {"value": str(ticket.key[0])}
    values["EDGEBROKER_ATTEMPT"] = {"value": str(ticket.key[1])}
    return [{"name": name, **value} for name, value in values.items()]


def _container(ticket: Ticket, plan: ImagePlan, has_payload: bool) -> Object:
    memory = {"memory": str(plan.memory_bytes)} if plan.memory_bytes else {}
    container: Object = {
        "name": CONTAINER,
        "image": plan.image,
        "env": _environment(ticket, plan, has_payload),
        "resources": {
            "requests": {"cpu": f"{plan.millicores}m", **memory},
            "limits": {"cpu": f"{max(plan.millicores, MIN_LIMIT_MILLICORES)}m", **memory},
        },
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    if has_payload:
        mount = {"name": "payload", "mountPath": PAYLOAD_PATH.rpartition("/")[0], "readOnly": True}
        container["volumeMounts"].append(mount)
    if command := plan.recipe[0]:
        # A container's standard input cannot be a file. The shell only redirects: it parses no argument.
        redirect = ["/bin/sh", "-c", f'exec "$@" < {PAYLOAD_PATH}', "sh"] if has_payload else []
        container["command"] = [*map(_literal, (*redirect, *command))]
    return container


def job_for(ticket: Ticket, plan: ImagePlan, machine: str, data: dict[str, bytes]) -> Object:
    """With private data it is made suspended, until its Secret exists."""
    labels = {
        "app.kubernetes.io/managed-by": "edgebroker",
        OWNER_LABEL: ticket.owner,
        "edgebroker/job": str(ticket.key[0]),
    }
    on_machine = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [machine]}]}
    pod: Object = {
        "containers": [_container(ticket, plan, "payload" in data)],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": round(GRACE_SECONDS),
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_machine]}
            }
        },
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": NOBODY,
            "runAsGroup": NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    if "payload" in data:
        source = {"secretName": ticket.name, "items": [{"key": "payload", "path": "payload"}]}
        pod["volumes"].append({"name": "payload", "secret": source})
    if plan.time_limit:
        # The node enforces the limit from the container's start. This is for when the node is down.
        pod["activeDeadlineSeconds"] = math.ceil(plan.time_limit) + START_SECONDS
    return {
        "metadata": {"name": ticket.name, "labels": labels, "annotations": ticket.annotations()},
        "spec": {
            "suspend": bool(data),
            # Only the broker starts another attempt.
            "backoffLimit": 0,
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": KEEP_FINISHED_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
