"""Short ways to write RBAC and manifests, and to run the command."""

import os
import subprocess
import sys
from pathlib import Path

from tokenherd.model.kinds import RBAC_GROUP

EXAMPLES = Path(__file__).parents[2] / "examples" / "preflight"
RBAC = f"{RBAC_GROUP}/v1"
ALL_VERBS = "create delete get patch update"


def thing(kind, name, namespace="", api_version="v1", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": api_version,
        "kind": kind,
        **fields,
        "metadata": metadata | fields.get("metadata", {}),
    }


def rule(verbs, resources="", groups=("",), names=(), urls=""):
    if urls:
        return {"verbs": verbs.split(), "nonResourceURLs": urls.split()}
    named = {"resourceNames": list(names)} if names else {}
    return {"verbs": verbs.split(), "apiGroups": list(groups), "resources": resources.split(), **named}


def role(name, *rules, namespace="", **fields):
    return thing("Role" if namespace else "ClusterRole", name, namespace, RBAC, rules=list(rules), **fields)


def binding(name, role_name, *subjects, namespace="", role_kind="ClusterRole"):
    reference = {"apiGroup": RBAC_GROUP, "kind": role_kind, "name": role_name}
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    return thing(kind, name, namespace, RBAC, roleRef=reference, subjects=list(subjects))


def account(namespace, name):
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def grant(name, subject, *rules, namespace=""):
    kind = "Role" if namespace else "ClusterRole"
    return [
        role(name, *rules, namespace=namespace),
        binding(name, name, subject, namespace=namespace, role_kind=kind),
    ]


def selecting(labels):
    return {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": labels}]}}


def run_preflight(*arguments, stdin="", env=None, python=()):
    command = [sys.executable, *python, "-m", "tokenherd", "preflight", *map(str, arguments)]
    environment = os.environ | {"KUBECONFIG": os.devnull} | (env or {})
    return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, check=False)
