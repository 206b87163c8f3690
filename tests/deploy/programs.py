"""The outside programs that check the deployment files."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SECRETS = dict.fromkeys(("MODI_API_KEY", "POSTGRES_PASSWORD", "GRAFANA_ADMIN_PASSWORD"), "set")
PACKAGES = {
    "prometheus": "Debian's prometheus",
    "promtool": "Debian's prometheus",
    "docker-compose": "conda-forge's docker-compose",
    "kubectl": "conda-forge's kubernetes-client",
}


def find(program):
    return shutil.which(program) or pytest.skip(f"{program} is not on PATH; install {PACKAGES[program]}")


def run(program, *arguments, env=None):
    return subprocess.run([find(program), *arguments], cwd=ROOT, env=env, capture_output=True, text=True)


def output_of(program, *arguments, env=None):
    result = run(program, *arguments, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose_services(**settings):
    """As a user gets them who filled in .env.example's secrets and these settings."""
    env = {"PATH": os.environ["PATH"], **SECRETS, **settings}
    command = ("--env-file", ".env.example", "config", "--format", "json")
    return json.loads(output_of("docker-compose", *command, env=env))["services"]


def flags_of(service):
    """What follows the model or the program in a service's command, by flag."""
    return dict(flag.partition("=")[::2] for flag in service["command"][1:])
