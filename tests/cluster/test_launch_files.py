"""The files under cluster/, against the schemas of the programs that read them."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import botocore.session
import botocore.validate
import jsonschema
import pytest
import yaml

from wfo_dist.execution.ray_internals import shape_of
from wfo_dist.execution.rental import ClusterShape

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"


def manifest(name):
    return next(yaml.safe_load_all((CLUSTER / name).read_text()))


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def closed(schema):
    """Kubernetes refuses unknown fields, which JSON Schema allows."""
    if "properties" in schema:
        properties = {name: closed(value) for name, value in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


def test_the_aws_file_fits_rays_schema_and_ec2s():
    config = manifest("aws.yaml")
    jsonschema.validate(config, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text()))
    launch = botocore.session.Session().get_service_model("ec2").operation_model("RunInstances").input_shape
    for kind in config["available_node_types"].values():
        botocore.validate.validate_parameters(kind["node_config"] | {"MinCount": 1, "MaxCount": 1}, launch)


def test_the_aws_cluster_is_cheap_when_idle_and_closed_to_the_internet():
    config = manifest("aws.yaml")
    workers = config["available_node_types"]
    head = workers.pop(config["head_node_type"])
    assert head["resources"] == {"CPU": 0} and "InstanceMarketOptions" not in head["node_config"]
    assert len({worker["node_config"]["InstanceType"] for worker in workers.values()}) >= 3
    for worker in workers.values():
        assert worker["min_workers"] == 0
        assert worker["node_config"]["InstanceMarketOptions"] == {"MarketType": "spot"}
    # Where one of these is missing, Ray's default installs a nightly build or opens the dashboard.
    assert all(config[f"{step}_commands"] for step in ("setup", "head_setup", "head_start_ray"))
    assert config["auth_mode"] == "token" and "security_group" not in config["provider"]
    assert "0.0.0.0" not in json.dumps(config)


def test_the_manual_says_what_a_first_run_on_aws_needs():
    manual = (ROOT / "docs/clusters.md").read_text()
    for need in ("--aws-service-name spot.amazonaws.com", "Spot Instance Requests", "aws.yaml --tmux"):
        assert need in manual


def test_the_rayjob_fits_kuberays_schema(market_data):
    definition = yaml.load((market_data / "kuberay-1.7-rayjob-crd.yaml").read_text(), yaml.CSafeLoader)
    (version,) = [version for version in definition["spec"]["versions"] if version["name"] == "v1"]
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    job = manifest("rayjob.yaml")
    validator.validate(job)
    job["spec"]["rayClusterSpec"]["headGroupSpec"]["servicetype"] = "ClusterIP"
    assert not validator.is_valid(job)


def test_the_rayjob_is_private_and_ends():
    spec = manifest("rayjob.yaml")["spec"]
    assert spec["shutdownAfterJobFinishes"]
    assert spec["rayClusterSpec"]["authOptions"] == {"mode": "token"}
    assert spec["rayClusterSpec"]["headGroupSpec"]["serviceType"] == "ClusterIP"


def test_plans_expect_the_machines_that_the_files_describe(monkeypatch):
    aws = shape_of(manifest("aws.yaml"))
    assert replace(aws, machine_gb=64, idle_seconds=120) == ClusterShape() and 120 <= aws.idle_seconds < 125
    cluster = manifest("rayjob.yaml")["spec"]["rayClusterSpec"]
    (variable,) = cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["env"]
    monkeypatch.setenv(variable["name"], variable["value"])
    pods, (group,) = ClusterShape().with_environment(), cluster["workerGroupSpecs"]
    requests = group["template"]["spec"]["containers"][0]["resources"]["requests"]
    assert requests == {"cpu": f"{pods.machine_cpus:g}", "memory": f"{pods.machine_gb:g}Gi"}
    assert pods.most_machines == group["maxReplicas"]
    assert pods.idle_seconds == cluster["autoscalerOptions"]["idleTimeoutSeconds"]


def test_the_files_agree_on_the_region_and_on_rays_version():
    config = manifest("aws.yaml")
    assert f"AWS_DEFAULT_REGION={config['provider']['region']} " in " ".join(config["setup_commands"])
    version = manifest("rayjob.yaml")["spec"]["rayClusterSpec"]["rayVersion"]
    assert f"ray=={version}" in (ROOT / "constraints.txt").read_text().splitlines()


def test_the_files_outlast_lost_machines_pin_their_packages_and_compile_ahead():
    slurm, docker, unit = (
        (CLUSTER / name).read_text() for name in ("slurm.sbatch", "Dockerfile", "wfo-revalidate.service")
    )
    aws = manifest("aws.yaml")
    assert {"#SBATCH --no-kill", "#SBATCH --requeue", "wfo compile >&2"} <= set(slurm.splitlines())
    assert manifest("rayjob.yaml")["spec"]["backoffLimit"] > 0
    assert "--constraint /src/constraints.txt" in docker and "RUN wfo compile" in docker
    assert "wfo compile" in aws["head_setup_commands"] and "tmux" in " ".join(aws["setup_commands"])
    assert "PrivateTmp=" not in unit  # It would hide Ray's sockets.


def test_the_dockerfile_copies_what_exists():
    copies = re.findall(r"^COPY (.+) \S+$", (CLUSTER / "Dockerfile").read_text(), re.MULTILINE)
    sources = " ".join(copies).split()
    assert {"pyproject.toml", "README.md", "wfo_dist"} <= set(sources)
    assert all((ROOT / source).exists() for source in sources)


def test_systemd_accepts_the_units(tmp_path):
    for unit in CLUSTER.glob("wfo-revalidate.*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/srv/wfo/venv/bin/wfo", sys.executable))
    command = [tool("systemd-analyze"), "verify", *tmp_path.glob("wfo-revalidate.*")]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0 and "wfo-revalidate" not in checked.stderr, checked.stderr


def test_shellcheck_accepts_the_slurm_script():
    assert subprocess.run([tool("shellcheck"), CLUSTER / "slurm.sbatch"]).returncode == 0


@pytest.mark.parametrize(("ray_starts", "status"), [(True, 4), (False, 1)])
def test_the_slurm_script_exits_as_wfo_does_and_fails_without_ray(tmp_path, ray_starts, status):
    stand_ins = {
        "scontrol": "echo one; echo two",
        "srun": 'while [[ $1 == --* ]]; do shift; done; [[ $1 != ray ]] || exec "$@"',
        "ray": "[[ $1 != start ]] || exec sleep 60" if ray_starts else "exit 1",
        "wfo": '[[ $1 != compile ]] || exit 0; echo "${#RAY_AUTH_TOKEN}" "$@"; exit 4',
    }
    for name, body in stand_ins.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "n"}
    command = ["bash", CLUSTER / "slurm.sbatch", "run", "a.toml"]
    job = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=30)
    assert (job.returncode, job.stdout) == (status, "64 run a.toml --ray one:6379\n" if ray_starts else "")


@pytest.mark.parametrize("name", ["rayjob.yaml", "cronjob.yaml", "wfo-revalidate.service", "crontab"])
def test_wfo_accepts_the_command_in_each_file(name):
    import typer

    from wfo_dist.cli import app

    text = (CLUSTER / name).read_text().replace("\\\n", "")
    (line,) = re.findall(r"wfo ((?:run|revalidate) \S+\.toml[^#]*?--ray \S+)", text)
    command, *arguments = shlex.split(line)
    parsed = typer.main.get_command(app).commands[command].make_context(command, arguments)
    assert "s3://my-bucket/store" in parsed.params.values()
