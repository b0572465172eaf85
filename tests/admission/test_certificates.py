"""Replicas sharing certificates through the real API server."""

import asyncio
import base64
from datetime import UTC, datetime

import pytest
from cryptography import x509

from shim.admission import keyring
from shim.admission.certificates import CONFIGURATIONS, SECRET_KEY, Certificates
from shim.kube.client import connect
from tests.support.waiting import until

NAME = "ykshim-admission"


@pytest.fixture
async def client(kubeconfig):
    async with await connect(str(kubeconfig)) as client:
        yield client


def bundles(cluster):
    return {
        base64.b64decode(webhook["clientConfig"].get("caBundle", ""))
        for kind in CONFIGURATIONS
        for webhook in cluster.get(kind.name, NAME)["webhooks"]
    }


def stored(cluster):
    return keyring.decode(base64.b64decode(cluster.get("Secret", NAME, "yunikorn")["data"][SECRET_KEY]))


async def test_racing_replicas_agree_and_follow_a_changed_configuration(cluster, client, tmp_path):
    files = [tmp_path / f"{number}.pem" for number in range(3)]
    replicas = [Certificates(client, "yunikorn", NAME, file) for file in files]
    assert "no certificate" in replicas[0].not_ready()
    running = [asyncio.create_task(replica.run()) for replica in replicas]
    await until(lambda: not any(replica.not_ready() for replica in replicas))
    for task in running:
        task.cancel()
    [pair] = stored(cluster)
    assert {file.read_bytes() for file in files} == {pair.pem + pair.key}
    assert bundles(cluster) == {pair.pem}

    webhooks = cluster.get(CONFIGURATIONS[0].name, NAME)["webhooks"]
    webhooks[0]["clientConfig"] = {"service": {"name": "hook", "namespace": "yunikorn"}}
    cluster.patch(CONFIGURATIONS[0].name, NAME, {"webhooks": webhooks})
    await replicas[0].reconcile()
    assert stored(cluster)[-1].covers(["hook.yunikorn.svc", "127.0.0.1"])
    assert bundles(cluster) == {keyring.bundle(stored(cluster))}


async def test_a_certificate_near_its_end_is_served_while_its_successor_becomes_known(cluster, client, tmp_path):
    old = keyring.issue(["127.0.0.1"], datetime.now(UTC) - keyring.LIFETIME + keyring.RENEW_BEFORE / 2)
    cluster.patch("Secret", NAME, {"stringData": {SECRET_KEY: keyring.encode([old]).decode()}}, "yunikorn")
    file = tmp_path / "served.pem"
    await Certificates(client, "yunikorn", NAME, file).reconcile()
    [_, new] = stored(cluster)
    assert bundles(cluster) == {old.pem + new.pem}
    assert x509.load_pem_x509_certificate(file.read_bytes()) == old.certificate
