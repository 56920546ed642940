"""Says why a job waits, or why it ran where it did."""

from collections.abc import Sequence

from agent_runtime.explaining import Preview, View, preview
from agent_runtime.types import Demand
from broker.core.roster import Roster
from edgebroker.domain import MILLICORES_PER_CORE, QOS
from edgebroker.topology import Topology
from edgebroker.v1.jobs_pb2 import QUEUED, RUNNING, TOLERANT, Explanation, Job, JobState

BECAUSE = {
    "model": "the model scored that site highest of those with room",
    "rule": "the {policy} rule chose that site",
    "fallback": "the model gave no usable answer, so the thrifty rule chose",
    "quiet": "the fleet was quiet, so it took the nearest site that fit it",
    "due": "it had reached its deadline, so it could be held no longer",
    "hold-limit": "it had been held as long as is allowed while a site of its best QoS had room",
    "starving": "it was long overdue, so that host was kept for it",
}


def record(view: View, sites: Sequence[str], reason: str, policy: str, flow_weight: float) -> Explanation:
    """The part of an explanation that cannot be worked out later."""
    explanation = Explanation(reason=reason, policy=policy)
    choice = explanation.choice
    choice.flow_weight = flow_weight
    if view.hold_score is not None:
        choice.hold_score = view.hold_score
    for site in view.sites:
        choice.sites.add(
            site=sites[site.site],
            free_cores=site.free_millicores / MILLICORES_PER_CORE,
            has_room=site.has_room,
            score=site.score,
            obstacle=site.obstacle,
        )
    return explanation


def _complete(explanation: Explanation, job: Job, topology: Topology, summary: str) -> Explanation:
    explanation.job.CopyFrom(job)
    explanation.summary = summary
    for option in explanation.choice.sites:
        if site := topology.sites.get(option.site):
            option.tier = site.tier.label
            option.qos = QOS[job.spec.tolerance - TOLERANT][site.tier]
    return explanation


def explain_past(job: Job, topology: Topology) -> Explanation:
    """For a job that is running or has ended."""
    explanation = Explanation.FromString(job.placement_record)
    if not job.host:
        ending = job.message or f"it was {JobState.Name(job.state).lower()}"
        return _complete(Explanation(), job, topology, f"It ended while it was queued: {ending}.")
    because = BECAUSE[explanation.reason].format(policy=explanation.policy)
    if explanation.reason == "rule" and explanation.choice.flow_weight:
        because += ", adjusted by the flow weight of its scenario"
    verb, wait = "runs" if job.state == RUNNING else "ran", job.started_at - job.queued_at
    start = f"It waited {wait:.3f} s, and its deadline was {job.spec.deadline_seconds:g} s."
    if job.start_pending:
        verb, start = "is placed", "It waits there for its payload, a worker or its task's import."
    elif not job.started_at:
        verb, start = "was placed", f"Its code never started: {job.message or 'it was cancelled'}."
    summary = f"It {verb} at {job.site}, on {job.host}, because {because}. {start}"
    return _complete(explanation, job, topology, summary)


def explain_present(job: Job, demand: Demand, roster: Roster, hold_reason: str, now: float) -> Explanation:
    """Explain a job that waits or, if it has no id, one that is not submitted.

    `hold_reason` is the summary for a job that is kept from the placer, and otherwise empty.
    """
    placer, sites = roster.placer, roster.site_names
    alone = placer.waiting <= bool(job.id)
    weight = placer.flow_weight(demand.scenario, demand.tolerance)
    seen = preview(placer.state, placer.policy, demand, sites.index(demand.origin), weight, alone, now)
    explanation = record(seen.view, sites, seen.reason, placer.policy.version, weight)
    if job.state == QUEUED and job.queued_at > now:
        summary = f"Attempt {job.attempts} failed, and it is tried again in {job.queued_at - now:.0f} s."
    elif hold_reason:
        summary = hold_reason
    else:
        summary = _outlook(seen, sites, job, placer.policy.version, demand.arrival + demand.deadline - now)
    return _complete(explanation, job, roster.topology, summary)


def _outlook(seen: Preview, sites: Sequence[str], job: Job, policy: str, slack: float) -> str:
    waits = "It waits" if job.id else "It would wait"
    due = f"It is due in {slack:.3g} s." if slack > 0 else f"It has been due for {-slack:.0f} s."
    if not seen.reason:
        obstacles = "; ".join(f"at {sites[site.site]} {site.obstacle}" for site in seen.view.sites[:4])
        kept = (
            "" if seen.kept_site is None else f" A host at {sites[seen.kept_site]} is being emptied for it."
        )
        return f"{waits} because no site that it reaches has room: {obstacles}. {due}{kept}"
    if seen.site is None:
        return f"{waits} because the policy holds it, for a better site or to keep room for others. {due}"
    if job.id:
        return (
            f"It waits behind like jobs that are due sooner and are held; {sites[seen.site]} has room. {due}"
        )
    because = BECAUSE[seen.reason].format(policy=policy)
    return f"Submitted just now, it would have started at {sites[seen.site]}: {because}."
