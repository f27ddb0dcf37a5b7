"""An admission policy with parameters needs the right to read them."""

import pytest
import yaml

from tests.support.herd import tokenherd
from tests.support.waiting import eventually

VERSION = "admissionregistration.k8s.io/v1"


@pytest.mark.parametrize("parameters", [{"name": "limits"}, {"selector": {}}], ids=["name", "selector"])
def test_the_fix_lets_a_policy_with_parameters_be_installed(kube, ns, parameters):
    rule = {
        "apiGroups": ["example.com"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["none"],
    }
    specs = {
        "ValidatingAdmissionPolicy": {
            "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "true"}],
        },
        "ValidatingAdmissionPolicyBinding": {
            "policyName": ns,
            "validationActions": ["Deny"],
            "paramRef": {"namespace": ns, "parameterNotFoundAction": "Allow", **parameters},
        },
    }
    bundle = yaml.safe_dump_all(
        {"apiVersion": VERSION, "kind": kind, "metadata": {"name": ns}, "spec": spec}
        for kind, spec in specs.items()
    )
    question = ("preflight", "-f", "-", "--service-account", f"{ns}/installer", "--fix")

    fix = tokenherd(*question, stdin=bundle, KUBECONFIG=kube.sandbox.kubeconfig).stdout
    kube.kubectl("apply", "-f", "-", stdin=fix)

    installer = f"--as=system:serviceaccount:{ns}:installer"
    eventually(lambda: kube.kubectl("apply", "-f", "-", installer, stdin=bundle), "the install to succeed")
    kube.kubectl("delete", "-f", "-", stdin=f"{bundle}---\n{fix}")
