"""The permissions that an account's requests needed, and the RBAC that grants just those."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from itertools import groupby

from tokenherd.model.errors import TokenherdError
from tokenherd.model.kinds import RBAC_GROUP
from tokenherd.model.objects import Json
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.refs import is_dns_label
from tokenherd.model.text.names import fit
from tokenherd.model.text.phrases import counted, some_of
from tokenherd.model.text.times import rfc3339
from tokenherd.preflight.rbac.evaluator import RuleSet
from tokenherd.preflight.rbac.objects import Rule
from tokenherd.preflight.report.fix import granting, rules_for
from tokenherd.preflight.report.text import spelled_some
from tokenherd.usage.reading.event import AuditEvent, Impersonated
from tokenherd.usage.tally import EARLIEST, LATEST

LONG_ENOUGH = timedelta(days=30)
MAX_PERMISSIONS = 100_000
MAX_BINDINGS, MAX_RULES, MAX_NAMESPACES = 12, 256, 64  # Of a ManagedToken.

_MANY_NAMES = 10
_AUTHENTICATION = "authentication.k8s.io"
_OPEN_PATHS = "/api /api/* /apis /apis/* /healthz /livez /readyz /openapi /openapi/* /version /version/"
_OPEN_KEYS = (
    "/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/"
)
# Kubernetes grants these to every ServiceAccount.
_EVERYONES = RuleSet(
    [
        Rule(("get",), urls=(*_OPEN_PATHS.split(), *_OPEN_KEYS.split())),
        Rule(("create",), ("authorization.k8s.io",), ("selfsubjectaccessreviews", "selfsubjectrulesreviews")),
        Rule(("create",), (_AUTHENTICATION,), ("selfsubjectreviews",)),
    ]
)


class Needs:
    """What one ServiceAccount's rights were used for: by its tokens, or by whoever impersonated it."""

    def __init__(self, subject: Subject, *, any_name: bool = False) -> None:
        self.subject = subject
        self.first, self.last = LATEST, EARLIEST
        self.is_in_log = False
        self._any_name = any_name
        self._used: set[Permission] = set()
        self._wildcards: set[Permission] = set()
        self._impersonators: set[str] = set()

    def add(self, events: list[AuditEvent]) -> None:
        if not events:
            return
        times, user = [event.at for event in events], self.subject.user
        self.first, self.last = min(self.first, min(times)), max(self.last, max(times))
        for event in events:
            other = event.impersonated
            if event.user.username == user:
                self.is_in_log = True
                # The log names the other user only once the impersonation has been allowed.
                self._need(_to_impersonate(other) if other else _for_request(event))
            if other and other.username == user:
                self.is_in_log = True
                self._impersonators.add(event.user.username)
                self._need(_for_request(event))
        if len(self._used) > MAX_PERMISSIONS:
            raise TokenherdError(f"the account used over {MAX_PERMISSIONS:,} permissions: try --any-name")

    def permissions(self) -> list[Permission]:
        """Sorted, and without those that another one includes."""
        return sorted(each for each in self._used if self._used.isdisjoint(_wider_than(each)))

    def warnings(self) -> Iterator[str]:
        if (length := self.last - self.first) < LONG_ENOUGH:
            yield (
                f"The log's window is short: {_roughly(length)}, from {rfc3339(self.first)} to "
                f"{rfc3339(self.last)}. What the account does less often, such as at its "
                "start or monthly, will be refused."
            )
        permissions = self.permissions()
        writes = [
            each
            for each in permissions
            if each.group == RBAC_GROUP and each.verb in ("create", "update", "patch")
        ]
        yield "bind and escalate never appear as verbs in a log, and neither do use, approve and sign. " + (
            f"This account may need them, since it writes RBAC: {spelled_some(writes, 2)}."
            if writes
            else "Keep those that the account needs."
        )
        if self._wildcards:
            left_out = spelled_some(sorted(self._wildcards), 3)
            yield f"Left out, since RBAC would read the * as a wildcard: {left_out}."
        if self._impersonators:
            others = some_of(sorted(self._impersonators), 3)
            yield f"This includes what others did by impersonating the account: {others}."
        for _, group in groupby(permissions, lambda each: each[:3]):
            named = list(group)
            if len({each.name for each in named}) > _MANY_NAMES:
                yield f"It used many names, as in {spelled_some(named, 1)}. If they change, use --any-name."
                break

    def _need(self, permissions: Iterable[Permission]) -> None:
        for each in permissions:
            if self._any_name and each.verb != "impersonate":
                each = each._replace(name="")
            if each in self._used or _EVERYONES.covers(each):
                continue
            # A client chooses its path. No rule can name these, or only by granting far more.
            if "*" in each.group + each.resource + each.verb + each.url:
                self._wildcards.add(each._replace(namespace="", name=""))
            elif each.verb and (each.resource or each.url) and is_dns_label(each.namespace or "none"):
                self._used.add(each)


def _roughly(length: timedelta) -> str:
    hours = int(length / timedelta(hours=1))
    if hours >= 48:
        return counted(length.days, "day")
    return counted(hours, "hour") if hours else "under an hour"


def _for_request(event: AuditEvent) -> Iterator[Permission]:
    decision = event.annotations.decision if event.annotations else ""
    # A 403 after "allow" came from admission. A 429 and a 5xx can come before the request is authorised.
    if not (decision == "allow" if decision else 0 < event.code < 500 and event.code not in (401, 403, 429)):
        return
    request = event.request
    if request.verb in ("create", "deletecollection") and "/" not in request.resource:
        request = request._replace(name="")  # The log takes it from the body, which RBAC never sees.
    yield request
    if request.verb in ("patch", "update") and event.code == 201:
        yield request._replace(verb="create")


def _to_impersonate(other: Impersonated) -> Iterator[Permission]:
    subject, groups = Subject.of_user(other.username), set(other.groups or ())
    if account := subject.account:
        yield Permission(account[0], "", "serviceaccounts", account[1], "impersonate")
    else:
        yield Permission("", "", "users", other.username, "impersonate")
    # The server adds an account's groups where none is asked for, and system:authenticated always.
    if groups != set(subject.groups):
        yield from (
            Permission("", "", "groups", each, "impersonate") for each in groups - {subject.groups[0]}
        )
    if other.uid:
        yield Permission("", _AUTHENTICATION, "uids", other.uid, "impersonate")
    for key, values in (other.extra or {}).items():
        yield from (
            Permission("", _AUTHENTICATION, f"userextras/{key}", each, "impersonate") for each in values
        )


def _wider_than(permission: Permission) -> set[Permission]:
    scopes, names = {permission.namespace, ""}, {permission.name, ""}
    return {permission._replace(namespace=scope, name=name) for scope in scopes for name in names} - {
        permission
    }


def role_name(subject: Subject) -> str:
    """The same each time, so that a later trim replaces the rules."""
    return fit(".".join(subject.account or ()), ".trimmed")


def as_rbac(permissions: Collection[Permission], subject: Subject) -> list[Json]:
    """`permissions` is sorted."""
    name = role_name(subject)
    return [
        each
        for namespace, scoped in groupby(permissions, lambda each: each.namespace)
        for each in granting(list(scoped), "Role" if namespace else "ClusterRole", namespace, subject, name)
    ]


def as_spec(permissions: Collection[Permission], account_namespace: str) -> Json:
    """A merge patch for a ManagedToken. Namespaces that need the same rules share a binding."""
    own: list[Permission] = []
    places = defaultdict[tuple[bool, tuple[Permission, ...]], list[str]](list)
    for namespace, scoped in groupby(permissions, lambda each: each.namespace):
        if namespace == account_namespace:
            own = list(scoped)
        else:
            places[not namespace, tuple(each._replace(namespace="") for each in scoped)].append(namespace)
    bindings: list[Json] = [
        ({"clusterWide": True} if is_wide else {"namespaces": namespaces[start : start + MAX_NAMESPACES]})
        | {"rules": list(rules_for(needed))}
        for (is_wide, needed), namespaces in places.items()
        for start in range(0, len(namespaces), MAX_NAMESPACES)
    ]
    rules = list(rules_for(own))
    if (
        len(bindings) > MAX_BINDINGS
        or max(len(each["rules"]) for each in [*bindings, {"rules": rules}]) > MAX_RULES
    ):
        raise TokenherdError(
            f"its use does not fit a ManagedToken's {MAX_BINDINGS} bindings of {MAX_RULES} rules: "
            "try --any-name, or get Roles with --service-account"
        )
    return {"spec": {"rules": rules, "bindings": bindings}}
