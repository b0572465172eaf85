"""Builds manifests for `ykshim simulate`, runs it with its default settings, and reads back each pod's row."""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from shim.sandbox import manifests
from shim.simulate.scenario import ARRIVAL, DURATION


def claim_template(name, count, selectors=(), **request):
    claim = manifests.gpu_claim(name, count, selectors=selectors)
    claim["spec"]["devices"]["requests"][0]["exactly"] |= request
    return claim | {"kind": "ResourceClaimTemplate", "spec": {"spec": claim["spec"]}}


def from_template(name):
    """The field of a pod's spec that claims from a template."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}


def times(arrival, duration=None):
    return {ARRIVAL: str(arrival)} | ({DURATION: str(duration)} if duration else {})


def simulate(objects, *flags):
    with tempfile.TemporaryDirectory() as folder:
        given, rows = Path(folder, "objects.json"), Path(folder, "pods.csv")
        given.write_text(json.dumps(objects))
        command = [sys.executable, "-m", "shim", "simulate", "-f", given, "--pods", rows, *flags]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        with rows.open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))
