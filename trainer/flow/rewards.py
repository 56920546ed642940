"""What flow control is paid in each step, and how a whole run is judged."""

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow_actors import Floats
from agent_runtime.flow_observation import CONTENDED, SLACK, preferences, shares_of
from edgebroker.domain import Tier
from trainer.flow.playing import Played

BLOCK_JOBS = 100
# One block's share is mostly chance, so a target is judged over this many.
SHARE_BLOCKS = 4
# Missing a target by 2 points more than the slack counts as 0.02 of loss.
MISS_COST = 50.0
# A job's use of near cores is booked when it starts, up to this many steps of it.
BOOKED_STEPS = 40


def step_rewards(played: Played, baseline: Played, times: Floats, period: float) -> Floats:
    """For each step from `times` on: the loss saved, then each scenario's share gained.

    Both are against the baseline, which had zero weights on the same arrivals.
    """
    (loss, use), (base_loss, base_use) = (_booked(run, times, period) for run in (played, baseline))
    gained = use - base_use
    share_gained = gained - gained.sum(1, keepdims=True) * use.sum(0) / (use.sum() + 1e-9)
    usual_jobs, usual_use = len(played.loss) / len(times), base_use.sum() / len(times) + 1e-9
    return np.column_stack([(base_loss - loss) / usual_jobs, share_gained[:, 1:] / usual_use])


def _booked(played: Played, times: Floats, period: float) -> tuple[np.ndarray, np.ndarray]:
    jobs, scenarios = played.workload.jobs, 1 + len(played.workload.topology.scenarios)

    def step_at(moments: Floats) -> np.ndarray:
        return (np.searchsorted(times, moments, "right") - 1).clip(0)

    settled = np.minimum(played.start, jobs["arrival"] + jobs["deadline"])
    use = played.near * jobs["millicores"] * np.minimum(jobs["duration"], BOOKED_STEPS * period)
    by_scenario = np.bincount(
        step_at(played.start) * scenarios + jobs["scenario"], use, len(times) * scenarios
    )
    return np.bincount(step_at(settled), played.loss, len(times)), by_scenario.reshape(-1, scenarios)


def get_block_edges(job_count: int) -> NDArray[np.int64]:
    return np.linspace(0, job_count, max(1, job_count // BLOCK_JOBS) + 1).astype(np.int64)


def block_costs(played: Played) -> Floats:
    """For each block of consecutive jobs: its loss, less priced shares, plus the cost of missed targets."""
    workload = played.workload
    arrivals = workload.jobs["arrival"]
    edges = get_block_edges(len(arrivals))
    loss: Floats = np.add.reduceat(played.loss, edges[:-1]) / np.diff(edges)
    prices, targets = preferences(workload.topology)
    if not prices.any() and not targets.any():
        return loss

    times = arrivals[edges.clip(max=len(arrivals) - 1)]
    since = (np.arange(1, len(times)) - SHARE_BLOCKS).clip(0)
    used = played.near_use(times)
    asked = played.by_layer((arrivals <= times[:, None]) * workload.jobs["duration"])
    shares = shares_of(used[1:] - used[since]).sum(2)
    demand = (asked[1:] - asked[since]).sum(2)
    sites = workload.topology.sites
    capacity = sum(host.millicores for host in workload.hosts if sites[host.site].tier is not Tier.CLOUD)
    contended = demand.sum(1) > CONTENDED * capacity * (times[1:] - times[since])
    applies = (targets > 0) & (demand > 0) & contended[:, None]
    misses = applies * (np.abs(shares - targets) - SLACK).clip(0)
    costs: Floats = loss - shares_of(np.diff(used, axis=0)).sum(2) @ prices + MISS_COST * (misses**2).sum(1)
    return costs
