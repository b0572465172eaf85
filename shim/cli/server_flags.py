"""Flags of the commands that ask a running scheduler. `shim.cli.client.Client` takes their values."""

from pathlib import Path
from typing import Annotated

from shim.cli.flags import option

DEFAULT_SERVER = "http://127.0.0.1:9080"

_CONNECTION = "Connection"  # a heading in --help

ServerFlag = Annotated[str, option("Where `ykshim run` listens.", "YKSHIM_SERVER", _CONNECTION, metavar="URL")]
TokenFileFlag = Annotated[
    Path | None,
    option(
        "Send the Kubernetes token in this file, or else YKSHIM_TOKEN.",
        "YKSHIM_TOKEN_FILE",
        _CONNECTION,
        metavar="FILE",
    ),
]
CaFileFlag = Annotated[
    Path | None,
    option("Trust these authorities for an https:// server.", "YKSHIM_CA_FILE", _CONNECTION, metavar="FILE"),
]
