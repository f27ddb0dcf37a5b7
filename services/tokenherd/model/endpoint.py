"""How a client reaches an API server."""

from msgspec import Struct


class Endpoint(Struct, frozen=True):
    """The public half of a kubeconfig. It never holds a credential."""

    server: str
    ca_pem: str = ""  # Empty: the system's trust store.
    tls_server_name: str = ""
    insecure: bool = False
    proxy_url: str = ""
