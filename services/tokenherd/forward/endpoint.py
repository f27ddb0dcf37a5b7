"""Posting one message to an HTTP endpoint. Its URL can be a credential, so only the host is ever shown."""

import ssl

import aiohttp
from yarl import URL

from tokenherd.forward.formats import Message
from tokenherd.model.errors import TokenherdError

TIMEOUT_SECONDS = 30


class NotDelivered(Exception):
    def __init__(self, why: str, retry_after: str = "") -> None:
        super().__init__(why)
        self.retry_after = int(retry_after[:9]) if retry_after.isdecimal() else 0


class Endpoint:
    def __init__(self, url: str, authorization: str, ca_file: str | None) -> None:
        self._url = _parsed(url)
        self.name = f"the endpoint at {self._url.origin()}"
        if not (authorization.isascii() and authorization.isprintable()):
            raise TokenherdError("TOKENHERD_FORWARD_AUTHORIZATION must be one line of ASCII")
        if authorization and (self._url.user or self._url.password):
            raise TokenherdError("the URL and TOKENHERD_FORWARD_AUTHORIZATION each have a login: keep one")
        self._headers = {"User-Agent": "tokenherd-forward"}
        self._headers |= {"Authorization": authorization} if authorization else {}
        try:
            self._tls = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise TokenherdError(
                f"--ca-file must name a file of PEM certificates: {error.strerror}"
            ) from None

    def session(self) -> aiohttp.ClientSession:
        timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        return aiohttp.ClientSession(headers=self._headers, timeout=timeout, trust_env=True)

    async def post(self, session: aiohttp.ClientSession, message: Message) -> None:
        try:
            # A client that follows a redirect may repeat it as a GET, and take the answer for a delivery.
            async with session.post(
                self._url,
                data=message.body,
                headers={"Content-Type": message.content_type},
                ssl=self._tls,
                allow_redirects=False,
            ) as answer:
                status, retry_after = answer.status, answer.headers.get("Retry-After", "")
        except TimeoutError:
            raise NotDelivered(f"no answer in {TIMEOUT_SECONDS} s") from None
        except aiohttp.ClientConnectorError as error:
            raise NotDelivered(str(error.os_error)) from None
        except aiohttp.ClientError as error:  # Its text can have the whole URL.
            raise NotDelivered(f"the request failed with {type(error).__name__}") from None
        if status == 413 and message.shorter:
            # Or one tenant's large Role would hold up everyone's events.
            await self.post(session, Message(message.content_type, message.shorter))
        elif not 200 <= status < 300:
            raise NotDelivered(f"it answers with the status {status}", retry_after)


def _parsed(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and len(text.split()) == 1:
            return url
    except ValueError:
        pass
    raise TokenherdError("--url must be like https://HOST/PATH")
