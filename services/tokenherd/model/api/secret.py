"""A ManagedToken's `spec.secret`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tokenherd.model.api.fields import IS_OBJECT_NAME, Annotations, Labels, about, checked
from tokenherd.model.marks import ANCHOR_PREFIX
from tokenherd.model.secret_keys import TOKEN_FORMS, Form
from tokenherd.model.tokens import LEGACY_TYPE

SecretName = Annotated[
    str,
    Meta(max_length=253),
    checked(
        IS_OBJECT_NAME,
        (f"!self.startsWith('{ANCHOR_PREFIX}')", f"the prefix {ANCHOR_PREFIX} is reserved"),
    ),
]
ServerUrl = Annotated[
    str,
    Meta(max_length=2048),
    checked(
        (
            "self.matches('^https://[^/?#@[:space:]]+(/[^?#[:space:]]*)?$') && isURL(self)",
            "must be an https:// URL with no user, query or fragment",
        )
    ),
]
CaBundle = Annotated[
    str,
    Meta(max_length=262144),
    checked(
        (
            "self.contains('-----BEGIN CERTIFICATE-----') && self.contains('-----END CERTIFICATE-----')",
            "must be PEM certificates, as text and not base64",
        ),
        ("!self.contains('PRIVATE KEY-----')", "must not hold a private key"),
    ),
]
MountPath = Annotated[
    str,
    Meta(max_length=1024),
    checked(("self.matches('^/[^[:cntrl:]]*$')", "must be an absolute path")),
]

OWN_KEYS = ("token", "expiration", "ca.crt", "kubeconfig", "value", "config", "server")
_ARE_KEYS = (
    "self.all(key, key.matches('^[-._a-zA-Z0-9]+$'))",
    "keys may hold only letters, digits, '-', '_' and '.'",
)
Data = Annotated[
    dict[str, Annotated[str, Meta(max_length=16384)]],
    Meta(max_length=32),
    checked(
        _ARE_KEYS,
        (
            f"self.all(key, !(key in {list(OWN_KEYS)}) && !key.startsWith('serviceaccount_'))",
            f"tokenherd writes {', '.join(OWN_KEYS)} and serviceaccount_* itself",
        ),
    ),
]
MAX_KEYS = 8
Keys = Annotated[
    dict[str, Form],
    Meta(max_length=MAX_KEYS),
    checked(
        _ARE_KEYS,
        (
            f"self.exists(key, self[key] in {list(TOKEN_FORMS)})",
            "one key must be a token, kubeconfig or argocd",
        ),
    ),
]
SecretType = Annotated[
    str,
    Meta(min_length=1, max_length=253),
    checked((f"self != '{LEGACY_TYPE}'", "may not be that of a legacy token, which Kubernetes itself fills")),
]


class SecretSpec(Struct, frozen=True, rename="camel"):
    """The Secret, in this object's namespace, that holds the token and a kubeconfig."""

    name: Annotated[
        SecretName | None,
        about("The Secret's name. Default: <name>-token, shortened with a hash when too long."),
    ] = None
    format: Annotated[
        Literal["kubeconfig", "argocd", "flux"],
        about("argocd and flux add the keys and the label that those tools read. Default: kubeconfig."),
    ] = "kubeconfig"
    server: Annotated[
        ServerUrl | None,
        about(
            "The API server's URL in the kubeconfig. Default: the installation's external one, "
            "else the one that tokenherd itself uses."
        ),
    ] = None
    ca_bundle: Annotated[
        CaBundle | None,
        about("PEM certificates to trust for that server. Default: those that tokenherd itself trusts."),
    ] = None
    mount_path: Annotated[
        MountPath | None,
        about(
            "Where a pod mounts the Secret. If set, the kubeconfig names the file <mountPath>/token instead "
            "of holding the token, so running clients follow renewals."
        ),
    ] = None
    labels: Annotated[Labels, about("Labels to keep on the Secret.")] = {}
    annotations: Annotated[Annotations, about("Annotations to keep on the Secret.")] = {}
    data: Annotated[
        Data,
        about("More keys, such as Argo CD's name or project. Not secret: anyone who reads this sees them."),
    ] = {}
    type: Annotated[
        SecretType | None,
        about("The Secret's type. To change it later, delete the Secret too. Default: Opaque."),
    ] = None
    keys: Annotated[
        Keys,
        about(
            "The keys to write in place of the usual ones, each with its form: token (bare), kubeconfig, "
            "argocd (Argo CD's config), ca, server or expiration. With adopt, the keys that hold the token."
        ),
    ] = {}
    adopt: Annotated[
        bool,
        about(
            "Take over the existing Secret of that name: replace only the token inside its keys, and never "
            "create or delete it. `tokenherd adopt` prints such an object. Default: false."
        ),
    ] = False


_ADOPTS = "has(self.adopt) && self.adopt"
_NOT_WITH_ADOPT = ("type", "server", "caBundle", "mountPath", "labels", "annotations", "data")
CheckedSecretSpec = Annotated[
    SecretSpec,
    checked(
        ("!has(self.keys) || self.format == 'kubeconfig'", "keys and format exclude each other"),
        (
            "!(has(self.keys) && has(self.mountPath))"
            " || ('token' in self.keys && self.keys['token'] == 'token')",
            "mountPath needs `token: token` among keys",
        ),
        (f"!({_ADOPTS}) || (has(self.name) && has(self.keys))", "adopt needs name and keys"),
        (
            f"!({_ADOPTS} && has(self.keys)) || self.keys.all(key, self.keys[key] in {list(TOKEN_FORMS)})",
            "with adopt, each key must be a token, kubeconfig or argocd",
        ),
        (
            f"!({_ADOPTS}) || !({' || '.join(f'has(self.{name})' for name in _NOT_WITH_ADOPT)})",
            f"adopt replaces only the token, so it excludes {', '.join(_NOT_WITH_ADOPT)}",
        ),
    ),
]
