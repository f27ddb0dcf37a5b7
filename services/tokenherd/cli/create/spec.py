"""From the flags of `tokenherd create` to a ManagedToken's manifest."""

import math
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from tokenherd.cli import options
from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import MANAGED_TOKEN
from tokenherd.model.objects import Json
from tokenherd.model.refs import is_dns_label
from tokenherd.model.text.times import parse_instant, rfc3339


class Request(Struct, frozen=True, kw_only=True):
    name: str
    namespace: str | None = None
    labels: tuple[str, ...] = ()
    cluster_roles: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    cluster_wide: bool = False
    cluster: str | None = None
    span: str | None = None
    until: str | None = None
    lifetime: str | None = None
    secret_format: str | None = None
    server: str | None = None

    def __post_init__(self) -> None:
        grants = self.cluster_roles or self.roles or self.verbs
        odd_namespace = next((each for each in self.namespaces if not is_dns_label(each)), None)
        errors = {
            "--verb and --resource go together: give both": bool(self.verbs) != bool(self.resources),
            "--resource-name needs --verb and --resource": self.resource_names and not self.verbs,
            "--namespaces and --cluster-wide exclude each other": self.namespaces and self.cluster_wide,
            "--cluster-wide takes a --clusterrole, not a --role": self.cluster_wide and self.roles,
            "say what to grant there: --clusterrole, --role, or --verb and --resource": (
                (self.namespaces or self.cluster_wide) and not grants
            ),
            f"--namespaces: no namespace can be called {odd_namespace!r}": odd_namespace,
            "--for and --until both say when the access ends: give one": self.span and self.until,
            "--format must be argocd or flux": self.secret_format
            not in (None, "kubeconfig", "argocd", "flux"),
            "--labels takes KEY=VALUE, with commas between": not all("=" in each for each in self.labels),
        }
        for message, applies in errors.items():
            if applies:
                raise TokenherdError(message)


def manifest(request: Request, resources: Iterable[tuple[str, str]], now: float) -> Json:
    """`resources` are the request's, each as its API group and its name in RBAC."""
    end = _end(request, now)
    where = _filled(namespaces=list(request.namespaces), clusterWide=request.cluster_wide)
    rules = _rules(request, resources)
    grants: list[Json] = [
        *({"clusterRole": name} for name in request.cluster_roles),
        *({"role": name} for name in request.roles),
        *([{"rules": rules}] if rules and where else []),
    ]
    labels = dict(each.split("=", 1) for each in request.labels)
    return {
        "apiVersion": MANAGED_TOKEN.api_version(),
        "kind": MANAGED_TOKEN.name,
        "metadata": _filled(name=request.name, namespace=request.namespace, labels=labels),
        "spec": _filled(
            cluster=request.cluster,
            expiresAt=end and rfc3339(end),
            rules=not where and rules,
            bindings=[grant | where for grant in grants],
            token=_filled(lifetime=_lifetime(request, end and end - now)),
            secret=_filled(format=request.secret_format, server=request.server),
        ),
    }


def _rules(request: Request, resources: Iterable[tuple[str, str]]) -> list[Json]:
    """One for each group: a single rule would grant each resource in every group."""
    by_group = defaultdict(list)
    for group, resource in dict.fromkeys(resources):
        by_group[group].append(resource)
    verbs, names = [verb.lower() for verb in request.verbs], list(request.resource_names)
    return [
        _filled(apiGroups=[group], resources=found, verbs=verbs, resourceNames=names)
        for group, found in by_group.items()
    ]


def _end(request: Request, now: float) -> float | None:
    """An empty value, as from an unset variable, is an error and not access without an end."""
    if request.span is not None:
        end = now + options.span("--for", request.span)
    elif request.until is not None:
        with options.parsing("--until"):
            end = parse_instant(request.until, datetime.fromtimestamp(now, UTC)).timestamp()
    else:
        return None
    if end <= now:
        raise TokenherdError("the access would have ended already: give --for 8h, or --until a later time")
    if end >= now + 100 * options.LONGEST_LIFETIME:
        raise TokenherdError("the access must end within 100 years; for no end, leave out --for and --until")
    return end


def _lifetime(request: Request, left: float | None) -> str | None:
    """By default one token lasts as long as the access, so a kubeconfig is handed over only once."""
    if request.lifetime is not None:
        seconds = options.lifetime(request.lifetime)
    elif left:
        seconds = min(max(round(left), options.SHORTEST_LIFETIME), options.LONGEST_LIFETIME)
    else:
        return None
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(minutes)


def _filled(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value}
