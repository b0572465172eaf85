"""Reads the admin's file of JSON Schemas for driver parameters."""

from pathlib import Path
from typing import Any

from shim.core.plugins.devices.parameters import ParameterSchemas
from shim.model import yamltext
from shim.util.errors import UserError
from shim.util.files import read_bounded
from shim.util.text import printable, shorten

FORMAT_VERSION = 1
# What a ConfigMap can hold.
MAX_FILE_BYTES = 2**20


def read_parameter_schemas(path: Path) -> list[dict[str, object]]:
    """The entries of all the file's documents, checked, as `ParameterSchemas` takes them."""
    try:
        text = yamltext.decode(read_bounded(path, MAX_FILE_BYTES))
        documents = [document for document in yamltext.load_all(text) if document is not None]
        if not documents:
            raise ValueError(f"the file is empty; it needs 'version: {FORMAT_VERSION}' and a list of 'schemas'")
        entries = [entry for document in documents for entry in _entries(document)]
        ParameterSchemas(entries)
    except ValueError as error:
        raise UserError(printable(f"{path}: {error}")) from None
    return entries


def _entries(document: object) -> list[Any]:
    if not isinstance(document, dict) or "version" not in document:
        raise ValueError(f"each document must be a mapping with 'version: {FORMAT_VERSION}' and a list of 'schemas'")
    version = shorten(str(document["version"]), 80)
    if version not in (f"{FORMAT_VERSION}", f"{FORMAT_VERSION}.0"):
        raise ValueError(f"format version {version} is unknown; this ykshim reads version {FORMAT_VERSION}")
    for key in document:
        if key not in ("version", "schemas"):
            raise ValueError(f"unknown key {shorten(key, 80)!r}: a document has only 'version' and 'schemas'")
    entries = document.get("schemas")
    if not isinstance(entries, list):
        raise ValueError("'schemas' must be a list of entries, or [] for none")
    return entries
