"""Prints a delivered token or kubeconfig."""

import os
import shutil
import sys
from pathlib import Path

import msgspec
import typer

from tokenherd.cli.delivery import TokenFormat
from tokenherd.cli.delivery.secret import Delivered, NoToken, Target, damaged, read_delivered
from tokenherd.cli.options import IMPERSONATE, Format
from tokenherd.cli.output import Styled, print_data, print_json, print_line
from tokenherd.kube.auth.credentials import ConnectionConfig
from tokenherd.kube.auth.schema import parse_kubeconfig
from tokenherd.kube.http.transport import Transport
from tokenherd.model.errors import TokenherdError
from tokenherd.model.objects import Json
from tokenherd.model.text.yaml import from_yaml

_EXEC_API = "client.authentication.k8s.io/v1"
_AS = {"as": "as_user", "as-uid": "as_uid"}
# What a kubeconfig that holds no secret takes over from the delivered one.
_CLUSTER_FIELDS = (
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
)


class _ExecInfo(msgspec.Struct, rename="camel"):
    api_version: str = _EXEC_API


async def print_token(config: ConnectionConfig, target: Target, output: TokenFormat) -> bool:
    """Returns whether the owner is ready. One that is not may still have a live token, which is printed."""
    if (found := await _read(config, target)) is None:
        return False
    if output is TokenFormat.EXEC_CREDENTIAL:
        print_json(_exec_credential(found))
        return True  # kubectl would not use the token after any other exit status.
    if output is TokenFormat.RAW:
        print_line(found.token)
    else:
        token_id = found.delivery and found.delivery.token.id
        answer = {"token": found.token, "tokenID": token_id, "expiresAt": found.expiry or None}
        print_data(answer, Format(output))
    return not found.not_ready


async def print_kubeconfig(
    config: ConnectionConfig, target: Target, user: Json | None, output: Format
) -> bool:
    """Likewise. `user` takes the place of the delivered credential."""
    if (found := await _read(config, target)) is None:
        return False
    if not (content := found.in_form("kubeconfig")):
        if target.kind == "Secret" or (found.delivery and found.delivery.forms):
            raise TokenherdError(f"{target} has no key with a kubeconfig; `tokenherd token` prints its token")
        _warn(damaged(target))
        return False
    origin = f"the kubeconfig of {target}"
    if user:
        print_data(_with_user(content, origin, user), output if output.is_data else Format.YAML)
        return not found.not_ready
    for each in parse_kubeconfig(content, origin).users:
        if each.user.token_file:
            _warn(f"With secret.mountPath, it works only where the token is in {each.user.token_file}.")
    if output is Format.JSON:
        print_json(from_yaml(content, origin))
    else:
        typer.echo(content, nl=False)
    lasts = f"expires at {found.expiry}, and this copy is not renewed" if found.expiry else "has no expiry"
    print_line(f"Its token {lasts}.", err=True)
    return not found.not_ready


def exec_user(target: Target, kubeconfig: str | None, context: str) -> Json:
    """It names the caller's kubeconfig and context, since KUBECONFIG will name the file that holds this."""
    paths = (str(Path(each).expanduser().absolute()) for each in (kubeconfig or "").split(os.pathsep) if each)
    command, *arguments = ["tokenherd"] if shutil.which("tokenherd") else [sys.executable, "-m", "tokenherd"]
    arguments += [
        "token",
        f"{target.kind.lower()}/{target.name}",
        f"--namespace={target.namespace}",
        "--output=exec-credential",
        f"--kubeconfig={os.pathsep.join(paths)}",
        f"--context={context}",
        *(f"--as-group={group}" for group in IMPERSONATE.get("as_groups") or ()),
        *(f"--{flag}={IMPERSONATE[key]}" for flag, key in _AS.items() if IMPERSONATE.get(key)),
    ]
    plugin = {
        "apiVersion": _EXEC_API,
        "command": command,
        "args": arguments,
        "interactiveMode": "IfAvailable",
        "installHint": "This kubeconfig gets its token from the tokenherd command: put it on your PATH.",
    }
    return {"exec": plugin}


def _with_user(content: bytes, origin: str, user: Json) -> Json:
    """Only the current context is kept: an adopted kubeconfig may hold other people's credentials."""
    config = parse_kubeconfig(content, origin)
    name = config.current_context
    context = next((each.context for each in config.contexts if each.name == name), None)
    cluster = next(
        (each.cluster for each in config.clusters if context and each.name == context.cluster), None
    )
    if not (context and cluster):
        raise TokenherdError(f"{origin} has no current context with a cluster")
    fields = msgspec.to_builtins(cluster)
    scope = {"namespace": context.namespace} if context.namespace else {}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": {key: fields[key] for key in _CLUSTER_FIELDS if fields[key]}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **scope}}],
        "current-context": name,
    }


def _exec_credential(found: Delivered) -> Json:
    """In the version that the client asks for, since it refuses any other."""
    try:
        asked = msgspec.json.decode(os.environ.get("KUBERNETES_EXEC_INFO") or "{}", type=_ExecInfo)
    except msgspec.DecodeError:
        raise TokenherdError("KUBERNETES_EXEC_INFO does not hold an ExecCredential as JSON") from None
    expiry = {"expirationTimestamp": found.expiry} if found.expiry else {}
    return {
        "apiVersion": asked.api_version,
        "kind": "ExecCredential",
        "status": {"token": found.token, **expiry},
    }


async def _read(config: ConnectionConfig, target: Target) -> Delivered | None:
    try:
        async with Transport(config) as transport:
            found = await read_delivered(transport, target)
        if not found.token:
            raise damaged(target)
    except NoToken as reason:
        _warn(reason)
        return None
    if found.not_ready:
        _warn(found.not_ready)
    if found.about_to_be_revoked:
        _warn(f"A revocation of {target} is not carried out yet, so this token may be about to die.")
    return found


def _warn(text: object) -> None:
    print_line(Styled(str(text), "yellow"), err=True)
