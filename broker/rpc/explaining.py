"""ExplainJob."""

from broker.core.accounts import FREE_STORAGE_HINT
from broker.core.core import Core
from broker.core.explanations import explain_past, explain_present
from broker.core.plan import Plan, get_owner_id
from broker.core.specs import complete_spec
from broker.rpc.reading import read_job
from broker.term import Term
from edgebroker.units import format_size
from edgebroker.v1.fleet_pb2 import Credential
from edgebroker.v1.jobs_pb2 import QUEUED, ExplainJobRequest, Explanation, Job


async def explain(term: Term, caller: Credential, request: ExplainJobRequest) -> Explanation:
    core = term.core
    if request.HasField("dry_run"):
        job = Job(
            spec=complete_spec(request.dry_run, caller, core.topology), owner=caller.name, owner_id=caller.id
        )
    else:
        job = await read_job(term.store, caller, request.id)
        if job.state == QUEUED and (
            job.id not in core.jobs.live or core.jobs.live[job.id].record.state != QUEUED
        ):
            # It has moved on in a commit that is still under way.
            await term.commit()
            job = await read_job(term.store, caller, request.id)
        if job.state != QUEUED:
            return explain_past(job, core.topology)
    now = term.clock()
    plan = Plan(job.spec, job.owner, get_owner_id(job))
    demand = core.jobs.demand(plan, job.id, min(job.queued_at or now, now))
    if not job.id:
        core.intake.check_fit(plan, demand)
    return explain_present(job, demand, core.roster, _describe_hold(core, plan, job.id), now)


def _describe_hold(core: Core, plan: Plan, job_id: int) -> str:
    """Return why the job is kept from the placer, or an empty string."""
    accounts, job = core.accounts, core.jobs.live.get(job_id)
    if plan.owner_id in core.jobs.gate.blocked and not plan.reservation_ttl:
        return (
            f"It waits because its owner's jobs and unread results use "
            f"{format_size(accounts.get_usage(plan.owner_id).stored_bytes)} of the store, against a limit of "
            f"{format_size(accounts.get_storage_limit(plan.owner_id))}; {FREE_STORAGE_HINT}."
        )
    if job is not None and core.jobs.gate.is_holding(job):
        return "It waits for its owner's earlier jobs with large payloads and few cores to end."
    if job is not None and job.demand is None and job.record.message:
        return f"It is about to be placed again: {job.record.message}."
    return ""
