"""Starts the parts of `ykshim admission`, and stops them."""

import asyncio
import tempfile
from pathlib import Path

from shim.admission.certificates import Certificates
from shim.admission.options import AdmissionOptions
from shim.admission.reviewer import Reviewer
from shim.admission.routes import application
from shim.kube.client import connect
from shim.util.http_server import listening
from shim.util.tls import TlsFiles, http_server_context

IDLE_SECONDS = 120.0  # the API server drops its idle connections sooner, so none is closed under a review
FINISH_SECONDS = 5.0


async def run(options: AdmissionOptions) -> None:
    with tempfile.TemporaryDirectory(prefix="ykshim-") as folder:
        async with await connect(options.kubeconfig) as client:
            await client.check()
            own_file = Path(folder, "tls.pem")
            reviewer = Reviewer(client, options)
            parts: list[Reviewer | Certificates] = [reviewer]
            if not options.tls:
                parts.append(Certificates(client, options.namespace, options.name, own_file))
            app = application(reviewer, lambda: "; ".join(filter(None, (part.not_ready() for part in parts))))
            context = http_server_context(options.tls or TlsFiles(own_file, own_file))
            async with (
                listening(app, options.listen, context, idle_seconds=IDLE_SECONDS, finish_seconds=FINISH_SECONDS),
                asyncio.TaskGroup() as tasks,
            ):
                for part in parts:
                    tasks.create_task(part.run())
