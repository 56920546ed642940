"""A loss that no policy can beat, even knowing the future.

It is a mixed-integer program over slots of one second, with cores pooled per site, in which late jobs use no
capacity. It holds for `simulate --slot 1`, and in event time too if all of a trace's times are whole seconds.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize, sparse

from edgebroker.domain import QOS
from edgebroker.errors import EdgebrokerError
from edgebroker.topology import Topology
from edgebroker.trace import TraceJob


def loss_bound(topology: Topology, jobs: Sequence[TraceJob], integer_seconds: float = 0.0) -> float:
    """The linear relaxation; or, given `integer_seconds` to search, the tighter bound proved by then."""
    # A variable starts one job on time, at one site and slot. A job with none is late, at its best QoS.
    savings: list[float] = []
    cells: list[tuple[int, int, float]] = []
    limits = [1.0] * len(jobs)
    slot_rows: dict[tuple[str, int], int] = {}
    all_late = 0.0
    for number, job in enumerate(jobs):
        sites = {name: topology.sites[name] for name in topology.reachable(job.origin)}
        sites = {name: site for name, site in sites.items() if site.hosts and site.cores >= job.cores}
        late_loss = 2 - max(QOS[job.tolerance][site.tier] for site in sites.values())
        all_late += late_loss
        for name, site in sites.items():
            saving = late_loss - (1 - QOS[job.tolerance][site.tier])
            for start in range(
                math.ceil(job.arrival), math.floor(job.arrival + job.deadline) + 1 if saving else 0
            ):
                cells.append((number, len(savings), 1.0))
                for slot in range(start, start + max(1, math.ceil(job.duration))):
                    if (name, slot) not in slot_rows:
                        slot_rows[name, slot] = len(limits)
                        limits.append(site.hosts * site.cores)
                    cells.append((slot_rows[name, slot], len(savings), job.cores))
                savings.append(saving)
    if not savings:
        return all_late / len(jobs)

    rows, columns, values = zip(*cells, strict=True)
    result = optimize.milp(
        -np.array(savings),
        constraints=optimize.LinearConstraint(sparse.csr_array((values, (rows, columns))), ub=limits),
        integrality=bool(integer_seconds),
        bounds=(0, 1),
        options={"time_limit": integer_seconds or math.inf},
    )
    least = result.mip_dual_bound if integer_seconds else result.fun
    if least is None:
        raise EdgebrokerError(f"found no bound: {result.message}")
    return float(all_late + least) / len(jobs)
