"""Machines and containers made of namespaces: each has its own address, processes and system files."""

import re
import shlex
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.cluster.harness import Process
from tests.deploy.isolation import AS_A_USER, DEPLOY, ROOT, clean_environment, only_loopback, run

HOME = "/home/operator"
# What a machine writes in these stays its own.
PRIVATE = "etc", "home", "opt", "run", "var"


def _root_script(root, mounts):
    lines = [f"mount -t tmpfs -o mode=755 tmpfs {root}", f"cd {root}", "mkdir .old"]
    for entry in Path("/").iterdir():
        name, path = shlex.quote(entry.name), shlex.quote(str(entry))
        if entry.is_symlink():
            lines += [f"cp -P {path} ."]
        elif entry.name in PRIVATE:
            layers = f"lowerdir={path},upperdir=.{name}.upper,workdir=.{name}.work"
            lines += [
                f"mkdir {name} .{name}.upper .{name}.work",
                f"mount -t overlay -o {layers} overlay {name}",
            ]
        elif name == "proc":
            lines += ["mkdir proc", "mount -t proc proc proc"]
        elif entry.is_dir():
            lines += [f"mkdir {name}", f"mount --rbind {path} {name}"]
    lines += ["pivot_root . .old", "cd /"]
    for target, source in sorted(mounts.items()):
        top = Path(target).parts[1]
        assert top in (*PRIVATE, "proc") or not Path("/", top).exists(), f"{target} is in a shared directory"
        make = f"mkdir -p {target}" if source.is_dir() else f"mkdir -p {Path(target).parent}; touch {target}"
        lines += [
            f"[ -e {target} ] || {{ {make}; }}",
            f"mount --bind --no-canonicalize /.old{source} {target}",
        ]
    return "\n".join(lines)


class _Inside(Process):
    def stop(self):
        """Neither nsenter nor a shell passes a signal on."""
        with suppress(psutil.NoSuchProcess, IndexError):
            process = psutil.Process(self.pid) if self.popen.poll() is None else None
            while process and process.name() in ("nsenter", "bash"):
                process = process.children()[0]
            if process:
                process.terminate()
        return self.popen.wait(60)


class Machine:
    """It shares the calling thread's network, unless a `Lan` makes it."""

    def __init__(self, directory, stack, mounts=None, env=None, own_network=False):
        self.dir, self._stack, self._started = directory, stack, 0
        self.home = directory / "home"
        self.home.mkdir(parents=True)
        (self.home / "edgebroker").symlink_to(ROOT)
        (directory / "root").mkdir()
        # Its CPU counters stand still, so that it is idle whatever else the real machine does.
        (directory / "stat").write_text(Path("/proc/stat").read_text())
        (directory / "hosts").write_text("127.0.0.1 localhost hub\n")
        own = {HOME: self.home, "/proc/stat": directory / "stat", "/etc/hosts": directory / "hosts"}
        mounts = own | (mounts or {})
        self.env = {**clean_environment(HOME), **(env or {})}
        script = (
            _root_script(directory / "root", mounts)
            + f"\nhostname {directory.name}; echo up; sleep 900 & wait"
        )
        kinds = ["--mount", "--uts", "--pid", *(["--net"] if own_network else [])]
        command = ["unshare", *kinds, "--kill-child", "sh", "-ec", script]
        holder = Process(command, directory / "holder.log", self.env)
        stack.callback(holder.kill)
        holder.wait_for(lambda: holder.log.endswith("up\n"))
        self.pid = psutil.Process(holder.pid).children()[0].pid
        self._enter = ["nsenter", "--target", self.pid, *kinds, "env", "--chdir", HOME]

    def _command(self, command, prefix):
        words = ["bash", "-euo", "pipefail", "-c", command] if isinstance(command, str) else command
        return [*self._enter, *prefix, *words]

    def run(self, command, prefix=AS_A_USER, check=True):
        return run(self._command(command, prefix), self.env, check)

    def start(self, command, prefix=AS_A_USER):
        self._started += 1
        process = _Inside(self._command(command, prefix), self.dir / f"{self._started}.log", self.env)
        self._stack.callback(process.stop)
        return process


class Lan:
    def __init__(self, directory, stack):
        self.dir, self._stack = directory, stack
        self.addresses = {"localhost": "127.0.0.1"}
        self._machines = 0
        run(
            "ip link add lan up type bridge; ip address add 192.0.2.254/24 dev lan",
            clean_environment(directory),
        )

    def name(self, name, address):
        self.addresses[name] = address
        (self.dir / "hosts").write_text("".join(f"{ip} {host}\n" for host, ip in self.addresses.items()))

    def machine(self, name, mounts=None, env=None):
        self._machines += 1
        address, port = f"192.0.2.{self._machines}", f"port{self._machines}"
        self.name(name, address)
        mounts = {"/etc/hosts": self.dir / "hosts", **(mounts or {})}
        machine = Machine(self.dir / name, self._stack, mounts, env, own_network=True)
        run(f"ip link add {port} master lan up type veth peer eth0 netns {machine.pid}", machine.env)
        machine.run(
            f"ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up", prefix=()
        )
        return machine


@contextmanager
def closed_lan(directory):
    """A network with no way out."""
    with only_loopback(), ExitStack() as stack:
        yield Lan(directory, stack)


def as_root_with(capabilities):
    kept = "".join(f",+{name.lower().removeprefix('cap_')}" for name in capabilities)
    return ["setpriv", "--no-new-privs", "--inh-caps=-all", f"--bounding-set=-all{kept}"]


def image_command(image, entry_point, arguments):
    if not entry_point and "edgebroker" in image:
        entry_point = re.findall(r'^ENTRYPOINT \["(\w+)"\]$', (DEPLOY / "Dockerfile").read_text(), re.M)
    return [*(entry_point or ()), *(arguments or ())]


def follow(blocks, machines):
    """Types each block on the machine that its first line names. Gives its output, or its process."""
    outcomes = []
    for block in blocks:
        where, words = re.match(r'# on ([\w-]+)(?:; it keeps running, and prints "(.+)")?\n', block).groups()
        if words:
            outcomes.append(process := machines[where].start(block))
            process.wait_for(lambda process=process, words=words: words in process.log)
        else:
            outcomes.append(machines[where].run(block).stdout)
    return outcomes
