"""The Celery application, for its client and its workers."""

import json
import os

import celery
import redis

from benchmarks.speed.peers.work import RESULTS_KEY, URL_VARIABLE, WORK

TUNING = json.loads(os.environ["BENCHMARK_TUNING"])

results = redis.Redis.from_url(os.environ[URL_VARIABLE])
app = celery.Celery(broker=os.environ[URL_VARIABLE])
app.conf.update(
    task_ignore_result=True,
    task_acks_late=bool(int(TUNING["celery_late_acks"])),
    task_protocol=int(TUNING["celery_protocol"]),
    worker_prefetch_multiplier=int(TUNING["celery_prefetch"]),
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(typing=False)
def run(work):
    results.rpush(RESULTS_KEY, WORK[work]())


@celery.signals.worker_ready.connect
def announce(**_):
    # The log level that would say so also logs each task.
    os.write(1, b"worker is ready\n")
