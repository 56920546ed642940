"""Why a job waits, or ran where it did."""

from dataclasses import dataclass

from edgebroker.v1 import jobs_pb2


@dataclass(frozen=True)
class SiteOption:
    site: str
    tier: str | None
    qos: float
    free_cores: float
    has_room: bool
    obstacle: str | None
    score: float | None


@dataclass(frozen=True)
class Explanation:
    """For a job that has started, the sites are as at its latest start; otherwise as they are now."""

    summary: str
    reason: str | None
    policy: str | None
    flow_weight: float
    hold_score: float | None
    sites: list[SiteOption]


def from_wire(explanation: jobs_pb2.Explanation) -> Explanation:
    choice = explanation.choice
    return Explanation(
        summary=explanation.summary,
        reason=explanation.reason or None,
        policy=explanation.policy or None,
        flow_weight=choice.flow_weight,
        hold_score=choice.hold_score if choice.HasField("hold_score") else None,
        sites=[
            SiteOption(
                site=site.site,
                tier=site.tier or None,
                qos=site.qos,
                free_cores=site.free_cores,
                has_room=site.has_room,
                obstacle=site.obstacle or None,
                score=site.score if site.HasField("score") else None,
            )
            for site in choice.sites
        ],
    )
