"""`edgebroker explain`, whose display `submit --dry-run` shares."""

from dataclasses import asdict

from edgebroker.cli.display import print_json, print_rows, printable
from edgebroker.cli.jobs import Id
from edgebroker.cli.options import Config, Json
from edgebroker.sdk.client import Client
from edgebroker.sdk.explanation import Explanation

POLICY_REASONS = ("model", "rule", "fallback")


def _score(score: float | None) -> str | None:
    return None if score is None else f"{score:+.2f}"


def print_explanation(explanation: Explanation, as_json: bool) -> None:
    if as_json:
        print_json(asdict(explanation))
        return
    print(printable(explanation.summary))
    if not explanation.sites:
        return
    rows: list[tuple[object, ...]] = [("SITE", "TIER", "QOS", "FREE CORES", "SCORE", "ROOM")]
    for site in explanation.sites:
        room = f"no: {site.obstacle}" if site.obstacle else site.has_room
        rows.append((site.site, site.tier, site.qos, site.free_cores, _score(site.score), room))
    if explanation.hold_score is not None:
        rows.append(("(hold)", None, None, None, _score(explanation.hold_score), None))
    print()
    print_rows(rows)
    print()
    rail = "none" if explanation.reason in (None, *POLICY_REASONS) else explanation.reason
    print_rows(
        [
            ("policy", explanation.policy),
            ("guard rail", rail),
            ("flow weight", _score(explanation.flow_weight)),
        ]
    )


def explain(job_id: Id, as_json: Json = False, config: Config = None) -> None:
    """Say why a job waits, or why it ran where it did."""
    with Client(config) as client:
        print_explanation(client.explain(job_id), as_json)
