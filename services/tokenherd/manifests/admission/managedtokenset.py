"""What the author of a ManagedTokenSet must be allowed.

tokenherd writes the children, so their own guard asks only about tokenherd. This one asks the same questions
about the template, for every cluster and namespace that a selector may come to match.
"""

from tokenherd.manifests.admission.managedtoken import IS_PRIVILEGED, VARIABLES, token_policies
from tokenherd.manifests.admission.policy import permission, rule
from tokenherd.model.kinds import MANAGED_TOKEN, MANAGED_TOKEN_SET
from tokenherd.model.marks import PRIVILEGED
from tokenherd.model.objects import Json

_TEMPLATE = "dyn(dyn(object.spec).?template.?spec.orValue({}))"
# An empty name stands for every name, and an empty namespace for the whole cluster.
_VARIABLES = VARIABLES | {
    "spec": _TEMPLATE,
    "home": "has(dyn(object.spec).namespaceSelector) ? '' : request.namespace",
    "cluster": f"has(dyn(object.spec).clusterSelector) ? '' : {VARIABLES['cluster']}",
    "account": "variables.spec.?serviceAccount.?name.orValue('')",
}


def managed_token_set_guard() -> list[Json]:
    privileged = rule(
        IS_PRIVILEGED,
        f"'a ManagedTokenSet needs the label {PRIVILEGED}=true on its namespace ' + request.namespace",
    )
    plural = f"'{MANAGED_TOKEN.plural}'"
    makes_children = permission(
        "each child", "create", MANAGED_TOKEN.group, plural, namespace="variables.home"
    )
    documents = token_policies(
        MANAGED_TOKEN_SET,
        "oldObject == null || object.spec != oldObject.spec",
        _VARIABLES,
        [privileged],
        makes_children,
    )
    for document in documents:
        for validation in document["spec"].get("validations", ()):
            message = validation["messageExpression"]
            validation["messageExpression"] = message.replace("'spec.", "'spec.template.spec.", 1)
    return documents
