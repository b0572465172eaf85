"""Setting up the `kubernetes` package's HTTP transport, and putting its failures into words."""

import ipaddress
import os
import ssl
import tempfile
import urllib.request
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Self

import aiohttp
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from yarl import URL

from shim.kube.errors import ApiError, TransportError
from shim.kube.kubeconfig import Cluster
from shim.util.errors import UserError

MAX_CONNECTIONS = 256
READ_BUFFER_BYTES = 2**18


@dataclass(frozen=True)
class Endpoint:
    """All that a connection depends on. While it stays equal, connections outlive a change of credentials."""

    server: str
    server_name: str
    verify: bool
    proxy: str = field(repr=False)
    authority: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, cluster: Cluster, authority: bytes, certificate: bytes, key: bytes) -> Self:
        """Raises UserError unless a transport can be opened with these."""
        server = _url("server", cluster.server, "https").with_user(None)
        proxy = cluster.proxy_url or _proxy_from_environment(server)
        endpoint = cls(
            str(server).rstrip("/"),
            cluster.tls_server_name,
            not cluster.insecure_skip_tls_verify,
            proxy and str(_url("proxy", proxy, "http")),
            authority,
            certificate,
            key,
        )
        open_transport(endpoint)
        return endpoint


def open_transport(endpoint: Endpoint) -> RESTClientObject:
    """Holds no connection, and so needs no closing, until its first request."""
    configuration = Configuration(
        host=endpoint.server,
        verify_ssl=endpoint.verify,
        tls_server_name=endpoint.server_name or None,
        proxy=endpoint.proxy or None,
        ca_cert_data=_authority_text(endpoint.authority),
        connection_pool_maxsize=MAX_CONNECTIONS,
        client_session_kwargs={
            # Otherwise every request makes two trips to a thread, to look for proxies and for ~/.netrc.
            "trust_env": False,
            "cookie_jar": aiohttp.DummyCookieJar(),
            "middlewares": (_send_once,),
            "read_bufsize": READ_BUFFER_BYTES,
        },
    )
    try:
        transport = RESTClientObject(configuration)
    except ssl.SSLError:
        raise UserError("certificate-authority holds no valid PEM certificate") from None
    if endpoint.certificate or endpoint.key:
        _present_certificate(transport.ssl_context, endpoint)
    return transport


def no_reply(error: Exception) -> TransportError:
    """aiohttp's own texts can quote a proxy's URL with its password, or a request's headers."""
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause):
            return TransportError(f"its TLS certificate is not trusted: {getattr(cause, 'verify_message', cause)}")
        case aiohttp.ClientSSLError(os_error=cause) | (ssl.SSLError() as cause):
            return TransportError(f"TLS failed: {getattr(cause, 'reason', None) or cause}")
        case aiohttp.ClientProxyConnectionError():
            return TransportError(f"proxy {error.host}:{error.port}: {_in_words(error.os_error)}")
        case aiohttp.ClientHttpProxyError():
            return TransportError(f"the proxy answered {error.status} {error.message}")
        case aiohttp.ClientConnectorError():
            return TransportError(_in_words(error.os_error))
        case aiohttp.ClientResponseError():
            return TransportError("the reply is not valid HTTP")
        case aiohttp.ClientPayloadError() | aiohttp.ServerDisconnectedError():
            return TransportError("the connection closed before the reply was complete")
        case TimeoutError():
            return TransportError("no reply in time")
    return TransportError(str(error) or type(error).__name__)


async def _send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Stops aiohttp from sending a second request of its own accord.

    A PUT that it repeated after a lost reply would seem to conflict, and a write redirected to a login page to succeed.
    """
    try:
        response = await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise no_reply(error) from error
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        response.release()
        raise ApiError(response.status, message="redirects are not followed")
    return response


def _in_words(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error) or "closed"


def _url(what: str, text: str, default_scheme: str) -> URL:
    try:
        url = URL(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
        if url.scheme in ("http", "https") and url.host and url.host.encode("idna"):
            return url
    except ValueError:
        pass
    raise UserError(f"the {what} address is not a valid http:// or https:// URL")


def _proxy_from_environment(server: URL) -> str:
    """As in kubectl, loopback is never proxied and NO_PROXY may hold address ranges."""
    proxies = urllib.request.getproxies_environment()
    host = server.host or ""
    exempt_ranges = ["127.0.0.0/8", "::1", *proxies.get("no", "").split(",")]
    if host == "localhost" or any(_within(host, network.strip()) for network in exempt_ranges):
        return ""
    if server.scheme not in proxies or urllib.request.proxy_bypass(f"{host}:{server.port}"):
        return ""
    return proxies[server.scheme]


def _within(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


def _authority_text(authority: bytes) -> str | None:
    """OpenSSL takes only ASCII here, while a bundle may have a byte order mark or comments in any language."""
    return (authority.decode("ascii", errors="ignore") or "\n") if authority else None


def _present_certificate(context: ssl.SSLContext, endpoint: Endpoint) -> None:
    """OpenSSL reads a key only from a file. The package would leave that file on disk until a clean exit."""
    if not (endpoint.certificate and endpoint.key):
        raise UserError("a client-certificate and a client-key must be given together")
    try:
        with tempfile.TemporaryDirectory() as folder:
            certificate, key = Path(folder, "certificate"), Path(folder, "key")
            certificate.write_bytes(endpoint.certificate)
            key.write_bytes(endpoint.key)
            context.load_cert_chain(certificate, key, password="")
    except ssl.SSLError:
        raise UserError("client-certificate and client-key are not a matching, unencrypted PEM pair") from None
    except OSError as error:
        raise UserError(f"a client certificate needs a writable temporary folder: {error.strerror}") from None
