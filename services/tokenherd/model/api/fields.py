"""Types and checks that several fields of the API share."""

from typing import Annotated

from msgspec import Meta

from tokenherd.model.marks import CLUSTER_LABEL, LAST_APPLIED, MANAGED_BY, PREFIX

LEGACY_PREFIX = "kubernetes.io/service-account."


def checked(*rules: tuple[str, str]) -> Meta:
    """CEL rules that the API server enforces, each with the message that it then gives."""
    validations = [{"rule": rule, "message": message} for rule, message in rules]
    return Meta(extra_json_schema={"x-kubernetes-validations": validations})


def about(description: str) -> Meta:
    return Meta(description=description)


_DNS_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
IS_OBJECT_NAME = (
    f"self.matches('^{_DNS_PART}([.]{_DNS_PART})*$')",
    "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end",
)

ObjectName = Annotated[str, Meta(max_length=253), checked(IS_OBJECT_NAME)]
DnsLabel = Annotated[
    str,
    Meta(max_length=63),
    checked(
        (
            f"self.matches('^{_DNS_PART}$')",
            "must be lower-case letters, digits and '-', with a letter or digit at each end",
        )
    ),
]
_QUALIFIED_KEY = "^([a-z0-9.-]+/)?[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"
LabelKey = Annotated[str, Meta(max_length=317, pattern=_QUALIFIED_KEY)]
LabelValue = Annotated[str, Meta(max_length=63, pattern="^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$")]
Labels = Annotated[
    dict[str, LabelValue],
    Meta(max_length=32),
    checked(
        (f"self.all(key, key.matches('{_QUALIFIED_KEY}'))", "each key must be a label key"),
        (
            f"self.all(k, k == '{CLUSTER_LABEL}' || !(k.startsWith('{PREFIX}') || k == '{MANAGED_BY}'))",
            f"{MANAGED_BY} and keys under {PREFIX} are tokenherd's own, but for {CLUSTER_LABEL}",
        ),
    ),
]
ANNOTATION_KEYS = (
    (f"self.all(key, key.matches('{_QUALIFIED_KEY}'))", "each key must be an annotation key"),
    (
        f"self.all(key, !key.startsWith('{PREFIX}') && !key.startsWith('{LEGACY_PREFIX}') "
        f"&& key != '{LAST_APPLIED}')",
        f"keys under {PREFIX} or {LEGACY_PREFIX}, and kubectl's last-applied-configuration, are reserved",
    ),
)
AnnotationValue = Annotated[str, Meta(max_length=4096)]
Annotations = Annotated[dict[str, AnnotationValue], Meta(max_length=32), checked(*ANNOTATION_KEYS)]
