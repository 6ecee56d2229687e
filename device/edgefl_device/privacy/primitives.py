"""The ciphers, all from `cryptography`: X25519 with HKDF-SHA-256 to agree keys, AES-256-GCM, and AES-256-CTR."""

from collections.abc import Callable, Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from edgefl_broker.errors import ProtocolError


def public_key(private: bytes) -> bytes:
    return X25519PrivateKey.from_private_bytes(private).public_key().public_bytes_raw()


def agree(private: bytes, publics: Iterable[bytes], context: bytes) -> list[bytes]:
    """A key in common with each of those. Parties whose contexts differ get different keys."""
    own = X25519PrivateKey.from_private_bytes(private)
    try:
        shared = [own.exchange(X25519PublicKey.from_public_bytes(public)) for public in publics]
    except ValueError as error:
        raise ProtocolError("a public key cannot be used") from error
    return [HKDF(SHA256(), 32, None, context).derive(secret) for secret in shared]


def seal(key: bytes, sender: int, text: bytes) -> bytes:
    """A key carries one message each way, so the sender's number serves as the nonce."""
    return AESGCM(key).encrypt(sender.to_bytes(12, "little"), text, None)


def unseal(key: bytes, sender: int, sealed: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(sender.to_bytes(12, "little"), sealed, None)
    except InvalidTag as error:
        raise ProtocolError("another device's shares were altered, or made for other terms") from error


def stream(key: bytes) -> Callable[[int], bytes]:
    """Gives the next so many bytes of that key's pseudorandom stream."""
    cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return lambda size: cipher.update(bytes(size))
