"""Runs `tokenherd trim`. Only the YAML goes to standard output."""

from dataclasses import dataclass

import anyio
import typer

from tokenherd.cli.connect import local_config
from tokenherd.cli.output import Styled, plain_table, print_line, warn
from tokenherd.cli.usage.files import Logs
from tokenherd.kube.access.rbac import read_rbac
from tokenherd.kube.http.transport import Transport
from tokenherd.kube.objects import read_managed_token
from tokenherd.model.errors import TokenherdError
from tokenherd.model.permissions import Permission, Subject
from tokenherd.model.refs import LOCAL
from tokenherd.model.text.phrases import some_of
from tokenherd.model.text.yaml import to_yaml
from tokenherd.preflight.rbac.objects import Rbac
from tokenherd.preflight.report.text import target
from tokenherd.sources.managedtoken.status import account_in_status
from tokenherd.usage.tally import Selection
from tokenherd.usage.trim import Needs, as_rbac, as_spec, role_name
from tokenherd.usage.unused import Unused, bindings_of, is_managed, unused_rights

_CLUSTER_SECONDS = 20


@dataclass
class Trim:
    logs: Logs
    times: Selection
    any_name: bool
    kubeconfig: str | None
    context: str | None

    def of_account(self, namespace: str, name: str) -> bool:
        """False if the account is not in the log."""
        if not (needs := self._read(namespace, name)):
            return False
        if permissions := needs.permissions():
            typer.echo(to_yaml(*as_rbac(permissions, needs.subject)), nl=False)
        else:
            print_line(
                "The account used only what every ServiceAccount may do, so it needs no role.", err=True
            )
        self._print_unused(needs.subject, permissions, managed=False)
        self._warn(needs)
        return True

    def of_managed_token(self, namespace: str | None, name: str) -> bool:
        account = account_in_status(anyio.run(self._account_of, namespace, name))
        if not (needs := self._read(account.namespace, account.name)):
            return False
        permissions = needs.permissions()
        typer.echo(to_yaml(as_spec(permissions, account.namespace)), nl=False)
        if (cluster := account.cluster) != LOCAL:
            _not_listed(f"the account is on the cluster {cluster}; give its kubeconfig and --service-account")
        else:
            self._print_unused(needs.subject, permissions, managed=True)
        self._warn(needs)
        return True

    def _read(self, namespace: str, name: str) -> Needs | None:
        needs = Needs(Subject.of_account(namespace, name), any_name=self.any_name)
        for events in self.logs:
            needs.add(self.times.in_time(events))
        if needs.is_in_log:
            return needs
        for warning in self.logs.warnings:
            warn(warning)
        print_line(f"{needs.subject} made no request in this log, so there is nothing to trim by.", err=True)
        return None

    def _warn(self, needs: Needs) -> None:
        for warning in (*self.logs.warnings, *self.logs.blind_spots(), *needs.warnings()):
            warn(warning)

    async def _account_of(self, namespace: str | None, name: str) -> str:
        config = local_config(self.kubeconfig, self.context)
        namespace = namespace or config.namespace
        async with Transport(config) as transport:
            owner = await read_managed_token(transport, namespace, name)
        if owner is None:
            raise TokenherdError(f"there is no ManagedToken {namespace}/{name}")
        if not owner.status.service_account:
            raise TokenherdError(
                f"the ManagedToken {namespace}/{name} has no account yet. Is tokenherd running?"
            )
        return owner.status.service_account

    async def _rbac(self) -> Rbac:
        with anyio.move_on_after(_CLUSTER_SECONDS):
            async with Transport(local_config(self.kubeconfig, self.context)) as transport:
                return Rbac.of(await read_rbac(transport))
        raise TokenherdError(f"the cluster's RBAC was not read within {_CLUSTER_SECONDS} s")

    def _print_unused(self, subject: Subject, needed: list[Permission], *, managed: bool) -> None:
        try:
            rbac = anyio.run(self._rbac)
        except TokenherdError as error:
            return _not_listed(error)
        if unused := unused_rights(rbac, subject, needed, managed_only=managed):
            print_line(Styled("These rights would go:", "bold"), err=True)
            headers = ("DANGER", "VERBS", "RESOURCE", "NAMESPACE", "FROM")
            typer.echo(plain_table(headers, map(_row, unused)), err=True)
        else:
            print_line("No right would go.", err=True)
        replaced = {(each.namespace, role_name(subject)) for each in needed}
        if staying := [
            label
            for namespace, label, binding in bindings_of(rbac, subject)
            if not (is_managed(binding) if managed else (namespace, binding.metadata.name) in replaced)
        ]:
            print_line(
                f"The account keeps its rights until you take it out of {some_of(staying, 10)}.", err=True
            )


def _not_listed(why: object) -> None:
    print_line(f"The rights that would go are not listed: {why}", err=True)


def _row(unused: Unused) -> tuple[str, ...]:
    what = target(unused.target) + (f" named {unused.target.name}" if unused.target.name else "")
    return (
        unused.danger + (" (as cluster-admin)" if unused.is_admin else ""),
        ",".join(unused.verbs),
        what + (", but for what was used" if unused.is_narrowed else ""),
        unused.target.namespace or "(all)",
        unused.binding,
    )
