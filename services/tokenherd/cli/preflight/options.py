"""The command's options, checked."""

import re

from msgspec import Struct

from tokenherd.cli.options import Format
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import ACCOUNT_PREFIX, Subject
from tokenherd.model.refs import is_dns_label, is_object_name

_OWNER = re.compile(r"(?P<plural>[-a-z0-9]+)(\.(?P<group>[-.a-z0-9]+))?/(?P<name>[^/]+)")


class Options(Struct, frozen=True, kw_only=True):
    files: list[str]
    recursive: bool | None
    namespace: str | None
    chart: str | None
    values: list[str]
    settings: list[str]
    release: str | None
    crds: list[str]
    service_account: str | None
    user: str | None
    groups: list[str]
    manager: bool
    owner: str | None
    rbac: list[str]
    confirm: bool
    fix: bool
    output: Format
    kubeconfig: str | None
    context: str | None

    def __post_init__(self) -> None:
        has_subject = self.service_account or self.user or self.groups
        has_chart_options = self.values or self.settings or self.release
        reads_of_stdin = [*self.files, *self.crds, *self.rbac, *self.values].count("-")
        bad_owner = self.owner and not self.owner_parts
        bad_namespace = self.namespace and not is_dns_label(self.namespace)
        errors = {
            "name what to install: -f PATH or --chart CHART": not (self.files or self.chart),
            "name who installs it: --service-account NAMESPACE/NAME, --user or --group": not has_subject,
            "--service-account and --user are two subjects; give one": self.service_account and self.user,
            "--group needs a name": "" in self.groups,
            "--values, --set and --release need --chart": has_chart_options and not self.chart,
            "--owner needs --manager": self.owner and not self.manager,
            f"--owner must be RESOURCE.GROUP/NAME, not {self.owner!r}": bad_owner,
            "--confirm asks a cluster, and --rbac stands in for one; give one": self.confirm and self.rbac,
            "--fix prints YAML, so it takes no -o json": self.fix and self.output is Format.JSON,
            "standard input can be read only once": reads_of_stdin > 1,
            f"{self.namespace!r} is not a valid name for a namespace": bad_namespace,
        }
        for message, applies in errors.items():
            if applies:
                raise TokenherdError(message)

    @property
    def subject(self) -> Subject:
        if not self.service_account:
            return Subject.of_user(self.user or "", tuple(self.groups))
        namespace, _, name = (
            self.service_account.removeprefix(ACCOUNT_PREFIX).replace(":", "/").partition("/")
        )
        if not (is_dns_label(namespace) and is_object_name(name)):
            raise TokenherdError(f"--service-account must be NAMESPACE/NAME, not {self.service_account!r}")
        return Subject.of_account(namespace, name, tuple(self.groups))

    @property
    def owner_parts(self) -> tuple[str, str, str] | None:
        """Its group, resource and name."""
        match = _OWNER.fullmatch(self.owner or "")
        return (match["group"] or "", match["plural"], match["name"]) if match else None

    @property
    def release_name(self) -> str:
        return self.release or "release-name"

    def default_namespace(self, of_context: str = "default") -> str:
        account = self.subject.account
        return self.namespace or (account[0] if account else of_context)
