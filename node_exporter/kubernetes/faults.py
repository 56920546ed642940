"""Tells from Kubernetes' error messages whether the job or the cluster is the cause.

Events and container statuses carry no code for this, only text.
"""

import re

from kubernetes.utils.quantity import parse_quantity

# The namespace or the node's account is broken, so every job would be rejected.
_SETUP_FAULT = re.compile(
    r'cannot \w+ resource|being terminated|namespaces "[^"]*" not found|error looking up service account'
)
_TRANSIENT_FAULT = re.compile(
    r"status unknown for quota|not yet ready to handle request|Operation cannot be fulfilled"
    r"|Internal error occurred|timed out|timeout\b|deadline exceeded|failed to sync|connection re(set|fused)"
    r"|too ?many ?requests|QPS exceeded|Service Unavailable|Bad Gateway|unexpected EOF",
    re.IGNORECASE,
)
_HOST_FAULT = re.compile(
    r"no space left on device|input/output error|node was low on resource|node had condition", re.IGNORECASE
)
_ADMISSION_DENIAL = re.compile(r"is forbidden|is invalid|denied (the )?request")
_QUOTA_EXCESS = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")


def is_setup_fault(message: str) -> bool:
    return bool(_SETUP_FAULT.search(message))


def is_transient_fault(message: str) -> bool:
    # A policy's own words may mention a timeout.
    return "denied" not in message and bool(_TRANSIENT_FAULT.search(message))


def is_host_fault(message: str) -> bool:
    return bool(_HOST_FAULT.search(message))


def is_quota_exhausted(message: str) -> bool:
    """Return whether a quota rejected the pod, and would admit it once other pods have ended."""
    if "exceeded quota" not in message:
        return False
    if not (match := _QUOTA_EXCESS.search(message)):
        return True
    try:
        requested, limited = map(_parse_amounts, match.groups())
        # A limit of 0 closes the namespace, which says nothing about the job.
        return not any(0 < limited[name] < amount for name, amount in requested.items())
    except (KeyError, ValueError):
        return True


def is_job_fault(message: str) -> bool:
    """Return whether the API server rejected an object for its content, and would do so again."""
    is_cluster_fault = is_setup_fault(message) or is_transient_fault(message) or is_quota_exhausted(message)
    return bool(_ADMISSION_DENIAL.search(message)) and not is_cluster_fault


def _parse_amounts(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name: float(parse_quantity(value)) for name, value in pairs}  # type: ignore[no-untyped-call]
