"""Runs a kubeconfig's credential plug-in.

kubernetes_asyncio's ExecProvider shares our standard input, cannot be stopped, and has no cluster info.
"""

import os
import re
import signal
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL
from typing import IO, Any

import anyio
import msgspec
from anyio.abc import Process

from tokenherd.kube.auth.credentials import Credential, parse_bearer
from tokenherd.kube.auth.schema import Exec, Opaque
from tokenherd.kube.auth.tls import parse_key_pair, private_file
from tokenherd.model.errors import TokenherdError

API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
MAX_OUTPUT_BYTES = 2**20
MAX_QUOTED_LENGTH = 300

_LIKE_A_SECRET = re.compile(r"[\w+/=.~-]{20,}")


class _Status(Opaque, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(Opaque, frozen=True, rename="camel"):
    api_version: str
    status: _Status


class ExecPlugin:
    def __init__(self, config: Exec, cluster_info: dict[str, Any]) -> None:
        self.description = f"the credential plug-in {config.command}"
        if not config.command:
            raise TokenherdError("exec has no command")
        if config.api_version not in API_VERSIONS:
            raise TokenherdError(f"exec.apiVersion must be {' or '.join(API_VERSIONS)}")
        if config.interactive_mode == "Always":
            raise TokenherdError("exec.interactiveMode is Always, but tokenherd gives plug-ins no terminal")
        spec = {"interactive": False} | ({"cluster": cluster_info} if config.provide_cluster_info else {})
        request = {"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec}
        self._config = config
        self._env = {variable.name: variable.value for variable in config.env}
        self._env["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()

    async def issue(self, refused: Credential | None) -> Credential:
        output = await self._run()
        try:
            return self._credential_in(output)
        except ValueError as error:
            raise TokenherdError(f"{self.description} {error}") from None

    async def _run(self) -> bytes:
        output = bytearray()
        # Not a pipe: an agent that the plug-in starts would hold one open long after the plug-in has ended.
        with private_file(b"") as path, Path(path).open("r+b") as stderr:  # noqa: ASYNC230
            async with await self._start(stderr) as process:
                assert process.stdout is not None
                try:
                    async for chunk in process.stdout:
                        if len(output) < MAX_OUTPUT_BYTES:
                            output += chunk
                    status = await process.wait()
                except BaseException:
                    _kill(process)
                    raise
            if status == 0:
                return bytes(output)
            stderr.seek(0)
            quoted = self._masked(stderr.read(MAX_OUTPUT_BYTES))
        raise TokenherdError(f"{self.description} exited with status {status}: {quoted}".removesuffix(": "))

    async def _start(self, stderr: IO[bytes]) -> Process:
        try:
            # In a session of its own it has no terminal to ask at, and its children can be stopped with it.
            return await anyio.open_process(
                [self._config.command, *self._config.args],
                stdin=DEVNULL,
                stderr=stderr,
                env=os.environ | self._env,
                start_new_session=True,
            )
        except OSError as error:
            hint = " ".join(self._config.install_hint.split())
            problem = f"{self.description} cannot be run: {error.strerror}. {hint}"
            raise TokenherdError(problem.strip()) from None
        except ValueError:
            raise TokenherdError(f"{self.description} has an invalid argument or variable") from None

    def _masked(self, stderr: bytes) -> str:
        """Its standard error often says how to log in again, but could also echo a secret."""
        text = stderr.decode(errors="replace")
        given = [*self._env.values(), *(argument.rpartition("=")[2] for argument in self._config.args)]
        for value in sorted(given, key=len, reverse=True):
            if len(value) >= 8:
                text = text.replace(value, "***")
        words = ("***" if _is_like_a_secret(word) else word for word in text.split())
        return " ".join(words)[-MAX_QUOTED_LENGTH:]

    def _credential_in(self, output: bytes) -> Credential:
        try:
            answer = msgspec.json.decode(output, type=_ExecCredential)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise ValueError("did not print an ExecCredential as JSON") from None
        if answer.api_version != self._config.api_version:
            raise ValueError(f"did not answer in the kubeconfig's apiVersion, {self._config.api_version}")
        status = answer.status
        certificate, key = status.client_certificate_data, status.client_key_data
        if not status.token and not (certificate and key):
            raise ValueError("printed neither a token nor a certificate with its key")
        try:
            return Credential(
                parse_bearer(status.token.encode()) if status.token else "",
                parse_key_pair(certificate.encode(), key.encode()) if certificate and key else b"",
                status.expiration_timestamp.timestamp() if status.expiration_timestamp else None,
            )
        except ValueError as error:
            raise ValueError(f"printed a credential that {error}") from None


def _is_like_a_secret(word: str) -> bool:
    return any(re.search(r"\d", run) for run in _LIKE_A_SECRET.findall(word))


def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
