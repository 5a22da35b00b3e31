"""Hosts on one machine, each with its own network, processes and disk, on a bridge with no route out."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import wfo_dist

HERE = Path(__file__).parent
WEED = HERE.parents[1] / ".cache/seaweedfs/bin/weed"
BRIDGE, HEAD = "10.77.0.1", "10.77.0.10"
RAY_ADDRESS = f"{HEAD}:6379"
BUCKET = "s3://desk"

# A host's disk is mounted over the folder that holds them all, so that it can read no other.
BOOT = """
mount --bind "$1" "$2" && mount -t tmpfs none /dev/shm && cd "$2" && hostname "$3" && shift 3 && exec "$@"
"""
UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != "zombie"]


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return value


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def end(process):
    process.kill()
    process.wait()


class Network:
    def __init__(self, folder):
        self.folder = folder
        self.cleanup = ExitStack()
        self.hosts = []
        shutil.copytree(Path(wfo_dist.__file__).parent, folder / "engine/wfo_dist")
        self.variables = {
            **{
                name: os.environ[name]
                for name in os.environ
                if name.startswith(("RAY_", "AWS_", "PATH", "LANG"))
            },
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "AWS_ENDPOINT_URL": f"http://{BRIDGE}:8333",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "PYTHONPATH": str(folder / "engine"),
        }

    def start(self):
        assert os.geteuid() == 0 and WEED.exists(), (
            "needs root, and tests/cluster/install.sh to have been run"
        )
        self.switch = self.namespace("switch")
        ip("-n", self.switch, "link", "add", "bridge0", "type", "bridge")
        ip("-n", self.switch, "address", "add", f"{BRIDGE}/24", "dev", "bridge0")
        ip("-n", self.switch, "link", "set", "bridge0", "up")
        self.s3 = Seaweed(self)
        self.head = Host(self, "head", HEAD)
        self.head.boot("--head", "--port=6379", "--num-cpus=0", "--include-dashboard=false")
        self.s3.wait()

    def namespace(self, name):
        name = f"wfo-{os.getpid()}-{name}"
        ip("netns", "add", name)
        self.cleanup.callback(ip, "netns", "delete", name)
        ip("-n", name, "link", "set", "lo", "up")
        return name

    def spawn(self, namespace, log, *command):
        """A process tree that one kill ends, as does the death of the tests."""
        with (self.folder / f"{log}.log").open("a") as output:
            process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", "ip", "netns", "exec", namespace, *UNSHARE, *command],
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.cleanup.callback(end, process)
        return process

    def add_worker(self, *variables, prepare=lambda host: None):
        number = len(self.hosts)
        host = Host(self, f"worker{number}", f"10.77.0.{10 + number}")
        prepare(host)
        host.boot(f"--address={RAY_ADDRESS}", "--num-cpus=1", variables=variables)
        return host

    def python(self, program):
        """What a program prints when run beside the S3 server."""
        command = ["ip", "netns", "exec", self.switch, sys.executable, "-c", program]
        return subprocess.check_output(command, env=self.variables, text=True, timeout=120)


class Host:
    def __init__(self, network, name, address):
        self.network, self.name, self.address = network, name, address
        self.working = True
        self.namespace = network.namespace(name)
        ip("-n", network.switch, "link", "add", name, "type", "veth", "peer", "eth0", "netns", self.namespace)
        ip("-n", network.switch, "link", "set", name, "master", "bridge0", "up")
        ip("-n", self.namespace, "address", "add", f"{address}/24", "dev", "eth0")
        ip("-n", self.namespace, "link", "set", "eth0", "up")
        self.disk = network.folder / name
        shutil.copytree(network.folder / "engine", self.disk / "engine")
        shutil.copy(HERE / "start_ray.py", self.disk)
        # Spares the head a compilation. Workers start with none, and get the driver's.
        if name == "head" and (kernels := network.folder / ".cache/wfo_dist/kernels").exists():
            shutil.copytree(kernels, self.disk / ".cache/wfo_dist/kernels")
        # With this file at home, Ray does not ask metadata addresses which cloud it is in.
        (self.disk / "ray_bootstrap_config.yaml").write_text("{}")
        network.hosts.append(self)

    def boot(self, *options, variables=()):
        """Ray's health checks and keep-alives stay at their defaults."""
        mounts = ["sh", "-c", BOOT, "boot", self.disk, self.network.folder, self.name]
        ray = [
            sys.executable,
            "-u",
            "start_ray.py",
            self.address,
            "--object-store-memory=200000000",
            *options,
        ]
        self.process = self.network.spawn(self.namespace, self.name, *mounts, "env", *variables, *ray)
        log = self.network.folder / f"{self.name}.log"
        wait_for(
            lambda: "Ray runtime started" in log.read_text() or self.process.poll() is not None, self.name
        )
        assert self.process.poll() is None, log.read_text()

    def run(self, *command):
        """Start a command on this host, in its disk's root."""
        (init,) = psutil.Process(self.process.pid).children()
        process = subprocess.Popen(
            ["nsenter", f"--target={init.pid}", "--net", "--pid", "--mount", "--uts", "--wd", *command],
            env=self.network.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.network.cleanup.callback(end, process)
        return process

    def kill(self):
        self.working = False
        end(self.process)

    def unplug(self):
        self.working = False
        ip("-n", self.network.switch, "link", "set", self.name, "down")


class Seaweed:
    def __init__(self, network):
        self.network = network
        self.disk = network.folder / "s3"
        self.disk.mkdir()
        shutil.copy(WEED, self.disk)
        keys = {
            "accessKey": os.environ["AWS_ACCESS_KEY_ID"],
            "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        identity = {"name": "desk", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
        (self.disk / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self.start()

    def start(self):
        # Its disk takes the place of /tmp, where its Unix sockets have fixed names.
        options = f"""
            server -dir=/tmp -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.peers=none -master.telemetry=false
            -master.volumeSizeLimitMB=64 -volume.max=100 -s3 -s3.ip.bind={BRIDGE} -s3.config=/tmp/s3.json
        """
        command = [
            "sh",
            "-c",
            BOOT,
            "boot",
            self.disk,
            "/tmp",
            "s3",
            "env",
            "TMPDIR=/tmp",
            "./weed",
            *options.split(),
        ]
        self.process = self.network.spawn(self.network.switch, "s3", *command)

    def wait(self):
        self.network.python(f"""
import botocore.config, botocore.session
patient = botocore.config.Config(retries=dict(max_attempts=10))
botocore.session.Session().create_client("s3", config=patient).create_bucket(Bucket={BUCKET[5:]!r})
""")

    def kill(self):
        processes = psutil.Process(self.process.pid).children()
        end(self.process)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                wait_for(lambda p=process: p.status() == psutil.STATUS_ZOMBIE, "SeaweedFS to end")
