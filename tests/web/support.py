"""A broker's web port, as a browser, a scraper or a probe reaches it."""

import json
import re
import shutil
import ssl
import subprocess
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgebroker.transport import CHANNEL_OPTIONS, channel_credentials

ROOT = Path(__file__).resolve().parents[2]
MONITORING = ROOT / "deploy" / "monitoring"


def program(name, package):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; install Debian's package {package}")


def promtool(*arguments, **options):
    command = [program("promtool", "prometheus"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def channel_to(credential):
    return grpc.secure_channel(credential.addresses[0], channel_credentials(credential), CHANNEL_OPTIONS)


@dataclass
class Answer:
    status: int
    headers: dict
    text: str

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)


class Web:
    """Takes its address from what a `broker` or `dev` process printed."""

    def __init__(self, process, cluster):
        self.process, self.cluster, self.admin = process, cluster, cluster.admin
        self.link = re.search(r"(?i)dashboard: (\S+)", process.log)[1]
        self.url, _, self.link_token = self.link.partition("#token=")
        self.port = urlsplit(self.url).port

    def connect(self):
        if self.url.startswith("http:"):
            return HTTPConnection("127.0.0.1", self.port, timeout=60)
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=self.admin.ca)
        return HTTPSConnection("127.0.0.1", self.port, timeout=60, context=trust)

    def request(self, path, token=None, method="GET", body=None):
        connection = self.connect()
        try:
            connection.request(method, path, body, {"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return Answer(response.status, dict(response.headers), response.read().decode())
        finally:
            connection.close()

    def get(self, path):
        return self.request(path, self.admin.token)

    def metrics(self):
        """By name, without the prefix, and then the values of its labels."""
        return {
            (sample.name.removeprefix("edgebroker_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
        }
