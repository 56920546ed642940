"""Three Redis servers, each with a Sentinel beside it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import redis

from broker.identity import new_identity
from tests.cluster.harness import Process, free_port, wait_for

SERVICE = "edgebroker"
SERVER_SETTINGS = """
appendonly yes
appendfsync always
save ""
repl-diskless-sync-delay 0
"""
SENTINEL_SETTINGS = f"""
sentinel down-after-milliseconds {SERVICE} 1000
sentinel failover-timeout {SERVICE} 3000
"""
PASSWORD = "hunter2"
SECURE_SETTINGS = """
port 0
tls-port {port}
tls-cert-file {certificate}
tls-key-file {key}
tls-ca-cert-file {ca}
tls-auth-clients no
tls-replication yes
requirepass {password}
"""
# Sentinel's own clocks, in milliseconds, sped up so that a failover settles in seconds.
QUICK = ("INFO-PERIOD", 500, "PUBLISH-PERIOD", 400, "TILT-PERIOD", 2000)


def tls_files(directory):
    """A new CA, certificate and key, by those names."""
    directory.mkdir()
    identity, files = new_identity(), {name: directory / name for name in ("ca", "certificate", "key")}
    for name, path in files.items():
        path.write_text(getattr(identity, name))
    return files


@dataclass(frozen=True)
class Place:
    """Where one server and its Sentinel run. `prefix` goes before their commands."""

    data_dir: Path
    ip: str = "127.0.0.1"
    prefix: tuple = ()


class Member(Process):
    """It starts from a file, in which Sentinel keeps its role across a restart."""

    def __init__(self, path, place, tls, settings, *flags):
        self.place, self.port = place, free_port()
        options = {"protocol": 2, "retry": None, "socket_timeout": 1, "socket_connect_timeout": 1}
        listening = f"port {self.port}"
        if tls:
            options |= {
                "password": PASSWORD,
                "ssl": True,
                "ssl_ca_certs": tls["ca"],
                "ssl_check_hostname": False,
            }
            listening = SECURE_SETTINGS.format(port=self.port, password=PASSWORD, **tls)
        self.client = redis.Redis(place.ip, self.port, **options)
        path.write_text(f"bind {place.ip}\n{listening}\nprotected-mode no\n{settings}")
        super().__init__([*place.prefix, "redis-server", path, *flags], path.with_suffix(".log"))

    def ask(self, *command):
        """None if it does not answer."""
        with suppress(redis.RedisError):
            return self.client.execute_command(*command)


class Sentinel(Member):
    def start(self):
        super().start()
        self.wait_for(lambda: self.ask("SENTINEL", "DEBUG", *QUICK))


class SentinelGroup:
    def __init__(self, cluster, places=None, tls=None):
        """With `tls`, from `tls_files`, every connection has TLS and a password."""
        places = places or [Place(cluster.dir / f"redis-{number}") for number in (1, 2, 3)]
        self.servers, self.sentinels = [], []
        for place in places:
            place.data_dir.mkdir(exist_ok=True)
            settings = f"dir {place.data_dir}\n{SERVER_SETTINGS}" + (
                f"masterauth {PASSWORD}\n" if tls else ""
            )
            settings += "".join(f"replicaof {first.place.ip} {first.port}\n" for first in self.servers[:1])
            server = cluster.keep(Member(place.data_dir.with_suffix(".conf"), place, tls, settings))
            server.wait_for(lambda server=server: server.ask("PING"))
            self.servers.append(server)
        master = wait_for(self.master)
        monitor = f"sentinel monitor {SERVICE} {master.place.ip} {master.port} 2\n{SENTINEL_SETTINGS}"
        monitor += f"sentinel auth-pass {SERVICE} {PASSWORD}\n" if tls else ""
        for number, place in enumerate(places, start=1):
            path = cluster.dir / f"sentinel-{number}.conf"
            self.sentinels.append(cluster.keep(Sentinel(path, place, tls, monitor, "--sentinel")))
        wait_for(self.is_whole)
        addresses = ",".join(f"{sentinel.place.ip}:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{addresses}/{SERVICE}"
        if tls:
            options = f"sentinel_password={PASSWORD}&ssl_ca_certs={tls['ca']}&ssl_check_hostname=false"
            self.url = f"rediss+sentinel://:{PASSWORD}@{addresses}/{SERVICE}?{options}"

    def master(self):
        """The server that both others follow, if there is one."""
        for server in self.servers:
            role = server.ask("ROLE")
            if role and role[0] == b"master" and len(role[2]) == len(self.servers) - 1:
                return server
        return None

    def is_whole(self):
        master = self.master()
        views = (sentinel.ask("SENTINEL MASTER", SERVICE) for sentinel in self.sentinels)
        return master is not None and all(
            view
            and (view["ip"], view["port"], view["flags"]) == (master.place.ip, master.port, "master")
            and view["num-slaves"] == view["num-other-sentinels"] == len(self.servers) - 1
            for view in views
        )

    def force_failover(self):
        master = wait_for(self.master)
        wait_for(lambda: self.sentinels[0].ask("SENTINEL", "FAILOVER", SERVICE))
        return master
