"""Verifies a token's signature against the keys that a cluster publishes."""

import base64
from collections.abc import Iterable
from contextlib import suppress

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from tokenherd.diagnose.jwt import PublicKey

# Kubernetes signs with RS256, or with the one hash that goes with a curve. So `alg` need not be trusted.
_CURVES: dict[str, tuple[ec.EllipticCurve, hashes.HashAlgorithm]] = {
    "P-256": (ec.SECP256R1(), hashes.SHA256()),
    "P-384": (ec.SECP384R1(), hashes.SHA384()),
    "P-521": (ec.SECP521R1(), hashes.SHA512()),
}
_HASHES = {curve.name: algorithm for curve, algorithm in _CURVES.values()}


class KeySet:
    def __init__(self, published: Iterable[PublicKey]) -> None:
        self._keys: list[rsa.RSAPublicKey | ec.EllipticCurvePublicKey] = []
        self.ids: set[str] = set()
        for key in published:
            with suppress(ValueError, KeyError):  # No token is signed with a key of another type.
                self._keys.append(_load(key))
                self.ids.add(key.kid)

    def signed(self, token: str) -> bool:
        """Every key is tried, since an old token names none."""
        message, _, encoded = token.encode().rpartition(b".")
        for key in self._keys:
            with suppress(InvalidSignature, ValueError):
                _verify(key, base64.urlsafe_b64decode(encoded + b"=="), message)
                return True
        return False


def _load(key: PublicKey) -> rsa.RSAPublicKey | ec.EllipticCurvePublicKey:
    if key.n:
        return rsa.RSAPublicNumbers(_number(key.e), _number(key.n)).public_key()
    return ec.EllipticCurvePublicNumbers(_number(key.x), _number(key.y), _CURVES[key.crv][0]).public_key()


def _number(encoded: str) -> int:
    return int.from_bytes(base64.urlsafe_b64decode(encoded + "=="))


def _verify(key: rsa.RSAPublicKey | ec.EllipticCurvePublicKey, signature: bytes, message: bytes) -> None:
    if isinstance(key, rsa.RSAPublicKey):
        key.verify(signature, message, padding.PKCS1v15(), hashes.SHA256())
        return
    half = (key.curve.key_size + 7) // 8
    pair = utils.encode_dss_signature(int.from_bytes(signature[:half]), int.from_bytes(signature[half:]))
    key.verify(pair, message, ec.ECDSA(_HASHES[key.curve.name]))
