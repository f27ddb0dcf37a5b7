"""Tokens in the form that an API server gives them, signed with a key of the test's own."""

import base64
import json
import uuid

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils

from tokenherd.diagnose.jwt import PublicKey


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer:
    def __init__(self):
        self._key = ec.generate_private_key(ec.SECP256R1())
        point = self._key.public_key().public_numbers()
        x, y = (_encoded(number.to_bytes(32)) for number in (point.x, point.y))
        self.public_key = PublicKey(kid=x, crv="P-256", x=x, y=y)

    def sign(self, claims):
        header = {"alg": "ES256", "kid": self.public_key.kid}
        message = ".".join(_encoded(json.dumps(part).encode()) for part in (header, claims))
        pair = utils.decode_dss_signature(self._key.sign(message.encode(), ec.ECDSA(hashes.SHA256())))
        return f"{message}.{_encoded(b''.join(number.to_bytes(32) for number in pair))}"

    def token(self, account="ci/bot", uid="uid-1", **claims):
        namespace, name = account.split("/")
        named = {"namespace": namespace, "serviceaccount": {"name": name, "uid": uid}}
        usual = {"aud": ["api"], "exp": 4_000_000_000, "iss": "https://elsewhere", "jti": str(uuid.uuid4())}
        return self.sign(usual | {"kubernetes.io": named} | claims)

    def legacy_token(self, account="ci/bot", uid="uid-1", secret="bot-token"):
        namespace, name = account.split("/")
        named = {
            "namespace": namespace,
            "secret.name": secret,
            "service-account.name": name,
            "service-account.uid": uid,
        }
        claims = {f"kubernetes.io/serviceaccount/{key}": value for key, value in named.items()}
        return self.sign({"iss": "kubernetes/serviceaccount"} | claims)
