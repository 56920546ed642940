"""Decides how long a host is drained for a starving job, and which jobs may backfill it meanwhile.

The jobs that run on the host when a drain starts are its blockers, and those that run when it times out are
its stragglers. The drain is not repeated until enough stragglers have ended, so a job that never ends costs
one timeout. The next timeout follows their run times, so a wide job also gets past long narrow jobs.
"""

from agent_runtime.state import NONE, Host, Job, Lane, State

# The first timeout of a drain is this fraction of `starve_after`, and at least MIN_TIMEOUT_SECONDS.
FIRST_TIMEOUT_FRACTION = 0.5
MIN_TIMEOUT_SECONDS = 1.0
MAX_TIMEOUT_GROWTH = 8.0
# A timeout is this multiple of the longest straggler run time; a backfill needs as much of its estimate.
RUN_TIME_MARGIN = 2.0
# A host forgets its longest straggler run time once this multiple of it passes with no straggler ending.
RUN_TIME_RETENTION = 16.0
# After a drain has excluded other owners for t seconds, its owner starts none for COOLDOWN_FACTOR * t.
COOLDOWN_FACTOR = 3.0
# An owner may have one drain for this many sites, and at least one.
SITES_PER_DRAIN = 8


def get_drain_limit(state: State) -> int:
    return max(1, state.site_count // SITES_PER_DRAIN)


def get_next_deadline(host: Host) -> float:
    return host.exclusion_deadline if host.excludes_others else host.drain_deadline


def start_drain(state: State, host: Host, owner_index: int) -> None:
    _mark_blockers(host)
    host.drain_owner = owner_index
    state.owners[owner_index].drain_count += 1
    if state.now - host.last_straggler_end > RUN_TIME_RETENTION * host.longest_run:
        host.longest_run = host.longest_foreign_run = 0.0
    host.own_timeout = _compute_timeout(state, host.expired_own_timeout, host.longest_run)
    host.shared_timeout = _compute_timeout(state, host.expired_shared_timeout, host.longest_foreign_run)
    host.drain_deadline = state.now + max(host.own_timeout, host.shared_timeout)
    _exclude_other_owners(state, host)


def _mark_blockers(host: Host) -> None:
    host.drain_epoch += 1
    host.blocker_millicores, host.blocker_memory = host.reserved, host.reserved_memory
    host.renewable_blocker_millicores = host.renewable_millicores


def _compute_timeout(state: State, previous_timeout: float, longest_run: float) -> float:
    first_timeout = max(FIRST_TIMEOUT_FRACTION * state.starve_after, MIN_TIMEOUT_SECONDS)
    return max(first_timeout, min(RUN_TIME_MARGIN * longest_run, MAX_TIMEOUT_GROWTH * previous_timeout))


def _exclude_other_owners(state: State, host: Host) -> None:
    host.excludes_others, host.exclusion_start = True, state.now
    host.exclusion_deadline = min(state.now + host.shared_timeout, host.drain_deadline)
    state.next_drain_deadline = min(state.next_drain_deadline, host.exclusion_deadline)


def admit_other_owners(state: State, host: Host) -> None:
    """End the part of a drain that excludes other owners' jobs, and charge it to the drain's owner."""
    if not host.excludes_others:
        return
    host.excludes_others = False
    owner, seconds = state.owners[host.drain_owner], state.now - host.exclusion_start
    if state.owner_count > 1:
        cooldown = COOLDOWN_FACTOR * seconds / get_drain_limit(state)
        owner.cooldown_until = max(owner.cooldown_until, state.now) + cooldown


def end_drain(state: State, host: Host) -> None:
    admit_other_owners(state, host)
    state.owners[host.drain_owner].drain_count -= 1


def record_timeout(host: Host) -> None:
    _mark_blockers(host)
    host.timeout_epoch, host.timeout_owner = host.drain_epoch, host.drain_owner
    host.expired_own_timeout, host.expired_shared_timeout = host.own_timeout, host.shared_timeout
    host.straggler_millicores, host.straggler_memory = host.reserved, host.reserved_memory


def remove_blocker(state: State, job: Job, lane: Lane) -> None:
    """Account for the end of `job`, which started before its host's latest drain started or timed out."""
    host = state.hosts[job.host]
    site = state.sites[host.site]
    was_blocked = site.kept_host == job.host and is_blocked(host, state.lanes[site.kept_lane])
    host.blocker_millicores -= lane.millicores
    host.blocker_memory -= lane.memory
    if job.renewable:
        host.renewable_blocker_millicores -= lane.millicores
    if job.drain_epoch < host.timeout_epoch:
        _remove_straggler(state, host, job, lane)
    if was_blocked and not host.excludes_others and not is_blocked(host, state.lanes[site.kept_lane]):
        # Only the jobs that other owners started during the drain are left.
        _exclude_other_owners(state, host)


def _remove_straggler(state: State, host: Host, job: Job, lane: Lane) -> None:
    host.straggler_millicores -= lane.millicores
    host.straggler_memory -= lane.memory
    host.last_straggler_end = state.now
    host.longest_run = max(host.longest_run, state.now - job.started)
    if job.owner != host.timeout_owner:
        host.longest_foreign_run = max(host.longest_foreign_run, state.now - job.started)
    if state.waiting:
        state.starving_at = min(state.starving_at, state.now)


def is_blocked_by_stragglers(host: Host, lane: Lane) -> bool:
    return (
        host.offered - host.straggler_millicores < lane.millicores
        or host.offered_memory - host.straggler_memory < lane.memory
    )


def is_blocked(host: Host, lane: Lane) -> bool:
    """Return whether the blockers alone leave too little capacity for a job of `lane`."""
    return (
        host.offered - host.blocker_millicores < lane.millicores
        or host.offered_memory - host.blocker_memory < lane.memory
    )


def may_backfill(state: State, host: Host, lane: Lane, starving_lane: Lane) -> bool:
    """Return whether the head of `lane` may start on `host`, which is being drained for `starving_lane`."""
    if lane.head == NONE:
        return False
    job = state.jobs[lane.head]
    if not host.excludes_others and lane.owner != host.drain_owner:
        return True  # By the lane, or a job of the drain's owner would hold up other owners' jobs behind it.
    if not is_blocked(host, starving_lane):
        return False
    if host.offered - host.renewable_blocker_millicores < starving_lane.millicores:
        return True  # No end of the drain is in sight while that reservation is renewed.
    if not job.renewable and 0 < RUN_TIME_MARGIN * job.estimate <= get_next_deadline(host) - state.now:
        return True
    # Otherwise it must fit beside the starving job and the earlier backfill.
    return (
        host.reserved - host.blocker_millicores + lane.millicores + starving_lane.millicores <= host.offered
        and host.reserved_memory - host.blocker_memory + lane.memory + starving_lane.memory
        <= host.offered_memory
    )
