"""The Dramatiq application, for its client and its workers."""

import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.speed.peers.work import RESULTS_KEY, URL_VARIABLE, WORK

broker = RedisBroker(url=os.environ[URL_VARIABLE], middleware=[])
dramatiq.set_broker(broker)


@dramatiq.actor
def run(work):
    broker.client.rpush(RESULTS_KEY, WORK[work]())
