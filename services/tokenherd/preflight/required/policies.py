"""Admission policies with parameters. Whoever writes one must be able to read those."""

from msgspec import Struct

from tokenherd.model.permissions import Kinds, Permission

GROUP = "admissionregistration.k8s.io"
_UNKNOWN = ("*", "*")


class _ParamKind(Struct, rename="camel"):
    api_version: str = ""
    kind: str = ""


class _ParamRef(Struct):
    name: str | None = None
    namespace: str | None = None


class _Spec(Struct, rename="camel"):
    param_kind: _ParamKind | None = None
    policy_name: str = ""
    param_ref: _ParamRef | None = None


class Policy(Struct):
    """A policy, or a binding of one."""

    spec: _Spec | None = None

    def parameters(self, kinds: Kinds) -> tuple[str, str]:
        """Their group and resource. The server asks for a wildcard where it cannot tell."""
        asked = self.spec.param_kind if self.spec else None
        if asked is None:
            return _UNKNOWN
        served = kinds.served.get(asked.api_version, {}).get(asked.kind)
        return asked.api_version.rpartition("/")[0], served.plural if served else "*"

    def to_read(self, kinds: Kinds, policies: dict[str, "Policy"]) -> Permission | None:
        if self.spec and self.spec.param_kind:
            return Permission("", *self.parameters(kinds), "*", "get")
        if self.spec and (wanted := self.spec.param_ref):
            group, resource = policies.get(self.spec.policy_name, Policy()).parameters(kinds)
            verb = "get" if wanted.name else "list"
            return Permission(wanted.namespace or "", group, resource, wanted.name or "", verb)
        return None
