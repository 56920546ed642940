"""The size of a run. Every system gets the same."""

from dataclasses import dataclass, field

SITES = ("far", "edge", "cloud")


@dataclass(frozen=True)
class Settings:
    jobs: int = 10_000
    file_jobs: int = 50_000
    # For `/bin/true` and for whole-core jobs.
    slow_jobs: int = 2_000
    large_jobs: int = 40
    samples: int = 200
    idle_seconds: float = 2.0
    rounds: int = 3
    workers_per_site: int = 1
    # 500 jobs to a core, as the peers prefetch 500 to a worker.
    job_cores: float = 0.002
    # Overrides of peers.TUNING.
    tuning: dict = field(default_factory=dict)

    @property
    def workers(self):
        return self.workers_per_site * len(SITES)
