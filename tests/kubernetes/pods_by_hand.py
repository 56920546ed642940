"""Runs the container of a workload in deploy/kubernetes as a kubelet would, but in namespaces."""

from tests.deploy.machines import image_command
from tests.kubernetes.kubelet import environment_of, expand, secret_data

NAMESPACE = "/api/v1/namespaces/edgebroker"


def prepare(plane, workload, directory):
    """Its command, mounts and environment, with the Secrets that the cluster holds."""
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    secrets = {
        volume["name"]: volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume
    }
    mounts = {}
    for mount in container["volumeMounts"]:
        source = directory / mount["name"]
        source.mkdir(parents=True)
        if mount["name"] in secrets:
            for key, data in secret_data(plane, NAMESPACE, secrets[mount["name"]]).items():
                (source / key).write_bytes(data)
        mounts[mount["mountPath"]] = source / mount.get("subPath", "")
    # The test's own files are in there.
    mounts.pop("/tmp", None)
    env = environment_of(container, lambda name: secret_data(plane, NAMESPACE, name))
    words = image_command(container["image"], container.get("command"), container["args"])
    return [expand(word, env) for word in words], mounts, env
