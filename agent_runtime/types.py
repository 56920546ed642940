"""What callers hand to the placer, and what they get back."""

from dataclasses import dataclass


@dataclass(slots=True)
class Demand:
    """One job as placement sees it. It is due at `arrival + deadline`; times are in seconds."""

    id: int
    origin: str
    millicores: int
    tolerance: int
    arrival: float
    deadline: float
    estimate: float = 0.0  # 0: none
    memory: int = 0
    needs: frozenset[str] = frozenset()  # A host must have each of these among its traits.
    scenario: str = ""
    signature: int = 0  # Of its submitter and program; 0: unknown.
    renewable: bool = False  # A reservation, which its holder may renew without limit.


@dataclass(slots=True)
class HostOffer:
    """A host's full size, and what is left of it after its owner's load but before reservations."""

    name: str
    site: str
    millicores: int
    offered_millicores: int
    memory: int
    offered_memory: int
    traits: frozenset[str] = frozenset()
    online: bool = True  # An offline host takes nothing, but still counts for "could ever fit".


@dataclass(slots=True)
class Placement:
    """`reason` is one of REASONS. A guard rail is named only if it overrode or bypassed the policy."""

    demand: Demand
    host: str
    site: str
    qos: float
    reason: str


REASONS = ("model", "rule", "fallback", "quiet", "due", "hold-limit", "starving")


@dataclass(frozen=True)
class Rails:
    """The guard rails' settings, in seconds."""

    starve_after: float = 60.0  # Infinity keeps no host for any job.
    hold_limit: float = 5.0
    start_when_quiet: bool = True
    grace: float = 0.25  # A job this far past its deadline can still start on time.
