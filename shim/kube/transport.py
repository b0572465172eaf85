"""Setting up the `kubernetes` package's HTTP transport, and putting its failures into words."""

import ipaddress
import os
import ssl
import tempfile
import urllib.request
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Literal, Self

import aiohttp
import aiohttp_socks
from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from multidict import CIMultiDict
from yarl import URL

from shim.kube.errors import ApiError, TransportError
from shim.kube.framing import MAX_EVENT_BYTES
from shim.kube.kubeconfig import Cluster
from shim.util.errors import UserError

MAX_CONNECTIONS = 256
PING_SECONDS = 8
READ_BUFFER_BYTES = 2**18
_CONNECT_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_SOCKS_SCHEMES = ("socks5", "socks5h")
_SOCKS_PORT = 1080


@dataclass(frozen=True)
class Endpoint:
    """All that a connection depends on. While it stays equal, connections outlive a change of credentials."""

    server: str
    server_name: str
    verify: bool
    proxy: str = field(repr=False)
    ca_certificates: bytes = field(repr=False)
    certificate: bytes = field(repr=False)
    key: bytes = field(repr=False)

    @classmethod
    def of(cls, cluster: Cluster, ca_certificates: bytes, certificate: bytes, key: bytes) -> Self:
        """Raises UserError unless a transport can be opened with these."""
        server = _url("server", cluster.server, ("https", "http")).with_user(None)
        proxy = cluster.proxy_url or _proxy_from_environment(server)
        endpoint = cls(
            str(server).rstrip("/"),
            cluster.tls_server_name,
            not cluster.insecure_skip_tls_verify,
            proxy and str(_url("proxy", proxy, ("http", "https", *_SOCKS_SCHEMES))),
            ca_certificates,
            certificate,
            key,
        )
        Transport(endpoint)
        return endpoint


class Transport(RESTClientObject):  # type: ignore[misc]
    """Holds no connection, and so needs no closing, until its first request."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._socks_proxy = URL(endpoint.proxy) if endpoint.proxy.startswith(_SOCKS_SCHEMES) else None
        configuration = Configuration(
            host=endpoint.server,
            verify_ssl=endpoint.verify,
            tls_server_name=endpoint.server_name or None,
            proxy=None if self._socks_proxy else endpoint.proxy or None,
            ca_cert_data=_ca_text(endpoint.ca_certificates),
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
            super().__init__(configuration)
        except ssl.SSLError:
            raise UserError("certificate-authority holds no valid PEM certificate") from None
        # As in Go, any given certificate is a trust anchor, and one may lack an Authority Key Identifier.
        self.ssl_context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        self.ssl_context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if endpoint.certificate or endpoint.key:
            _present_certificate(self.ssl_context, endpoint)
        if self._socks_proxy and (name := endpoint.server_name):
            # aiohttp-socks drops a request's `server_hostname`.
            wrap = self.ssl_context.wrap_bio
            self.ssl_context.wrap_bio = lambda *bios, **options: wrap(*bios, **options | {"server_hostname": name})

    async def send(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """Unlike the package's `request`, it takes a body that is already encoded."""
        name = self.configuration.tls_server_name
        return await self._session().request(
            method, url, headers=headers, data=body, proxy=self.proxy, server_hostname=name, timeout=_CONNECT_TIMEOUT
        )

    async def websocket(self, url: str, headers: CIMultiDict[str]) -> "aiohttp.ClientWebSocketResponse[Literal[False]]":
        """It pings when idle, and fails if no pong comes within half as long again."""
        return await self._session().ws_connect(
            url,
            headers=headers,
            origin=self.configuration.host,  # The API server requires one.
            proxy=self.proxy,
            server_hostname=self.configuration.tls_server_name,
            heartbeat=PING_SECONDS,
            autoping=False,
            decode_text=False,
            max_msg_size=MAX_EVENT_BYTES,
            timeout=aiohttp.ClientWSTimeout(ws_close=0),  # A dead connection would never confirm.
        )

    def _session(self) -> aiohttp.ClientSession:
        self.pool_manager: aiohttp.ClientSession = self.pool_manager or self._create_pool_manager()
        return self.pool_manager

    def _create_connector(self) -> aiohttp.TCPConnector:
        if (proxy := self._socks_proxy) is None:
            return aiohttp.TCPConnector(limit=self.maxsize, ssl=self.ssl_context)
        return aiohttp_socks.ProxyConnector(
            proxy.host or "",
            proxy.port or _SOCKS_PORT,
            username=proxy.user,
            password=proxy.password,
            rdns=True,
            limit=self.maxsize,
            ssl=self.ssl_context,
        )


def no_reply(error: Exception) -> TransportError:
    """aiohttp's own texts can quote a proxy's URL with its password, or a request's headers."""
    match error:
        case aiohttp.ClientConnectorCertificateError(certificate_error=cause) | (
            ssl.SSLCertVerificationError() as cause
        ):
            return TransportError(f"its TLS certificate is not trusted: {getattr(cause, 'verify_message', cause)}")
        case aiohttp.ClientSSLError(os_error=cause) | (ssl.SSLError() as cause):
            return TransportError(f"TLS failed: {getattr(cause, 'reason', None) or cause}")
        case aiohttp.ClientProxyConnectionError():
            return TransportError(f"proxy {error.host}:{error.port}: {_in_words(error.os_error)}")
        case aiohttp.ClientHttpProxyError():
            return TransportError(f"the proxy answered {error.status} {error.message}")
        case aiohttp.ClientConnectorError():
            return TransportError(_in_words(error.os_error))
        case aiohttp.ClientOSError(__cause__=ssl.SSLError() as cause):
            return no_reply(cause)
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
    except (
        aiohttp_socks.ProxyError,
        aiohttp_socks.ProxyConnectionError,
        aiohttp_socks.ProxyTimeoutError,
        EOFError,
    ) as error:
        raise TransportError(f"the SOCKS proxy failed: {error}") from error
    if HTTPStatus.MULTIPLE_CHOICES <= response.status < HTTPStatus.BAD_REQUEST:
        response.release()
        raise ApiError(response.status, message="redirects are not followed")
    return response


def _in_words(error: OSError) -> str:
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error) or "closed"


def _url(what: str, text: str, schemes: tuple[str, ...]) -> URL:
    """The first scheme is the default."""
    try:
        url = URL(text.strip() if "://" in text else f"{schemes[0]}://{text.strip()}")
        if url.scheme in schemes and url.host and url.host.encode("idna"):
            return url
    except ValueError:
        pass
    raise UserError(f"the {what} address is not a valid URL with one of the schemes {', '.join(schemes)}")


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


def _ca_text(bundle: bytes) -> str | None:
    """OpenSSL takes only ASCII here, while a bundle may have a byte order mark or comments in any language."""
    return (bundle.decode("ascii", errors="ignore") or "\n") if bundle else None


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
