"""The `oidc` auth-provider of a kubeconfig."""

import base64
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import structlog
from yarl import URL

from tokenherd.kube.auth.credentials import RENEW_EARLY_SECONDS, Credential, parse_bearer
from tokenherd.kube.auth.proxy import proxy_from_environment
from tokenherd.kube.auth.reloading_file import ReloadingFile
from tokenherd.kube.auth.tls import client_context
from tokenherd.model.errors import TokenherdError
from tokenherd.model.text.yaml import from_yaml, to_yaml

log = structlog.get_logger()


class OidcProvider:
    """Shares its tokens with kubectl through the kubeconfig, since a refresh token may work only once."""

    def __init__(self, config: dict[str, Any], ca: ReloadingFile[str] | None, file: Path, user: str) -> None:
        self._config = {key: str(value) for key, value in config.items()}
        self._last_in_file = dict(self._config)
        self._ca = ca
        self._file = file
        self._user = user
        self.description = f"the OIDC provider {self._config.get('idp-issuer-url', '')}".strip()

    async def issue(self, refused: Credential | None) -> Credential:
        self._adopt_from_file()
        held = _usable(self._config.get("id-token", ""))
        if held and held != refused:
            return held
        await self._refresh()
        self._save_to_file()
        if fresh := _usable(self._config["id-token"], margin=0):
            return fresh
        raise TokenherdError(f"{self.description} gave an ID token that is expired or not a JWT")

    async def _refresh(self) -> None:
        config = self._config
        for key in ("refresh-token", "idp-issuer-url", "client-id"):
            if not config.get(key):
                raise TokenherdError(f"the OIDC id-token is not valid and there is no {key}; log in again")
        try:
            answer = await self._redeem(config)
            config["id-token"] = str(answer["id_token"])
            config["refresh-token"] = answer.get("refresh_token") or config["refresh-token"]
        except aiohttp.ClientResponseError:
            raise TokenherdError(f"{self.description} refused to renew the token; log in again") from None
        except (aiohttp.ClientError, OSError, ValueError, KeyError, TypeError) as error:
            raise TokenherdError(f"{self.description} gave no token: {type(error).__name__}") from None

    async def _redeem(self, config: dict[str, str]) -> Any:
        issuer = URL(config["idp-issuer-url"].rstrip("/"))
        login = base64.b64encode(f"{config['client-id']}:{config.get('client-secret', '')}".encode()).decode()
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=client_context(self._ca.current() if self._ca else "")),
            headers={"Accept": "application/json"},
            raise_for_status=True,
        ) as session:
            found = await session.get(
                issuer / ".well-known/openid-configuration", proxy=proxy_from_environment(issuer)
            )
            endpoint = URL((await found.json())["token_endpoint"])
            answer = await session.post(
                endpoint,
                data={"grant_type": "refresh_token", "refresh_token": config["refresh-token"]},
                headers={"Authorization": f"Basic {login}"},
                proxy=proxy_from_environment(endpoint),
                allow_redirects=False,
            )
            return await answer.json()

    def _read_file(self) -> tuple[Any, dict[str, str]]:
        """The whole document, and this provider's settings within it."""
        document = from_yaml(self._file.read_bytes(), str(self._file))
        users = {entry["name"]: entry for entry in document["users"]}
        return document, users[self._user]["user"]["auth-provider"]["config"]

    def _adopt_from_file(self) -> None:
        try:
            in_file = {key: str(value) for key, value in self._read_file()[1].items() if value is not None}
        except (OSError, TokenherdError, KeyError, TypeError, AttributeError):
            return
        if in_file != self._last_in_file:
            self._config, self._last_in_file = in_file, dict(in_file)

    def _save_to_file(self) -> None:
        try:
            document, in_file = self._read_file()
            in_file.update({key: self._config[key] for key in ("id-token", "refresh-token")})
            target = self._file.resolve()
            with tempfile.TemporaryDirectory(dir=target.parent) as private_folder:
                draft = Path(private_folder, target.name)
                draft.write_text(to_yaml(document))
                shutil.copymode(target, draft)
                draft.replace(target)
        except (OSError, TokenherdError, KeyError, TypeError, AttributeError):
            log.warning("the renewed OIDC tokens could not be saved", kubeconfig=str(self._file))


def _usable(id_token: str, margin: float = RENEW_EARLY_SECONDS) -> Credential | None:
    try:
        claims = msgspec.json.decode(base64.urlsafe_b64decode(id_token.split(".")[1] + "=="))
        expires_at = float(claims["exp"])
        credential = Credential(parse_bearer(id_token.encode()), expires_at=expires_at)
    except (msgspec.DecodeError, ValueError, LookupError, TypeError):
        return None
    return credential if expires_at - margin > time.time() else None
