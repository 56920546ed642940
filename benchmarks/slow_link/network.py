"""Hosts behind slow links. Each has its own router, which holds the queue as a modem does."""

import subprocess

from benchmarks.chaos.network import run_ip

BROKER_IP = "10.78.0.1"
RATE = "256kbit"


class SlowHost:
    """A network namespace that reaches this one at RATE in each direction."""

    def __init__(self, index, queue_latency, congestion_control):
        self.name, router = f"host-{index}", f"router-{index}"
        self.prefix = ("ip", "netns", "exec", self.name)
        outer, inner = f"10.78.{index}", f"10.79.{index}"
        run_ip(
            None,
            f"netns add {router}",
            f"netns add {self.name}",
            f"link add name {router} type veth peer name outer netns {router}",
            f"address add {outer}.1/24 dev {router}",
            f"link set dev {router} up",
            f"route add {inner}.0/24 via {outer}.2 congctl {congestion_control}",
        )
        run_ip(
            router,
            f"link add name inner type veth peer name eth0 netns {self.name}",
            f"address add {outer}.2/24 dev outer",
            f"address add {inner}.1/24 dev inner",
            "link set dev outer up",
            "link set dev inner up",
            f"route add default via {outer}.1",
        )
        run_ip(
            self.name,
            f"address add {inner}.2/24 dev eth0",
            "link set dev eth0 up",
            "link set dev lo up",
            f"route add default via {inner}.1 congctl {congestion_control}",
        )
        script = "echo 1 > /proc/sys/net/ipv4/ip_forward" + "".join(
            f" && tc qdisc add dev {device} root tbf rate {RATE} burst 4kb latency {queue_latency}"
            for device in ("outer", "inner")
        )
        subprocess.run(["ip", "netns", "exec", router, "sh", "-c", script], check=True)

    def count_connections(self):
        """Return how many TCP connections this host has opened."""
        text = subprocess.check_output([*self.prefix, "cat", "/proc/net/snmp"], text=True)
        names, values = (line.split() for line in text.splitlines() if line.startswith("Tcp:"))
        return int(values[names.index("ActiveOpens")])
