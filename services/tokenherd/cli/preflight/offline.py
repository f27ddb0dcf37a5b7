"""The answer from RBAC in files, on top of what every cluster has."""

from tokenherd.cli.preflight.builtin import load_builtin
from tokenherd.cli.preflight.files import manifests_at
from tokenherd.cli.preflight.install import Finding, Install
from tokenherd.cli.preflight.question import Question
from tokenherd.model.permissions import Kinds
from tokenherd.preflight.aggregation import aggregate
from tokenherd.preflight.rbac import Binding, Rbac, Role
from tokenherd.preflight.verdict import judge


def ask_files(question: Question) -> Finding:
    builtin, namespace = load_builtin(), question.default_namespace()
    install = Install(
        question,
        manifests_at(question.files, question.recursive),
        namespace,
        Kinds(builtin.kinds),
        builtin.version,
    )
    rbac, absent = Rbac.of(builtin.rbac), install.own_namespaces()
    for each in manifests_at(question.rbac):
        if isinstance(each.body, Role | Binding):
            rbac.add(
                "" if each.kind.startswith("Cluster") else each.metadata.namespace or namespace, each.body
            )
        elif each.kind == "Namespace":
            absent.pop(each.metadata.name or "", None)
    aggregate(rbac)
    verdict = judge(install.needs(rbac), install.rights(rbac))
    return Finding(verdict, len(install.bundle), absent)
