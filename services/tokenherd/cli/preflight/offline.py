"""The check against RBAC in files, on top of what every cluster has."""

from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.cli.preflight.files import manifests_at
from tokenherd.cli.preflight.install import Install, Result
from tokenherd.cli.preflight.options import Options
from tokenherd.model.permissions import Kinds
from tokenherd.preflight.rbac.aggregation import aggregate
from tokenherd.preflight.rbac.objects import Binding, Rbac, Role
from tokenherd.preflight.report.verdict import verdict_of


def check_offline(options: Options) -> Result:
    builtin, namespace = load_builtin(), options.default_namespace()
    manifests = manifests_at(options.files, options.recursive)
    install = Install(options, manifests, namespace, Kinds(builtin.kinds), builtin.version)
    rbac, absent = Rbac.of(builtin.rbac), install.own_namespaces()
    for each in manifests_at(options.rbac):
        if isinstance(each.body, Role | Binding):
            scope = "" if each.kind.startswith("Cluster") else each.metadata.namespace or namespace
            rbac.add(scope, each.body)
        elif each.kind == "Namespace":
            absent.pop(each.metadata.name or "", None)
    aggregate(rbac)
    verdict = verdict_of(install.required(rbac), install.evaluator(rbac))
    return Result(verdict, len(install.bundle), absent)
