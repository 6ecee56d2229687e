"""A private authority and the broker's certificate, as PEM text that OpenSSL, browsers and phones all accept."""

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address, ip_network

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

AUTHORITY_DAYS = 30 * 365
SERVER_DAYS = 820  # iOS and macOS refuse more than 825


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(pem, pkcs8, serialization.NoEncryption()).decode()


def authority_certificate(key: str, hosts: Sequence[str]) -> str:
    """It can vouch for `hosts` alone, so a phone that trusts it exposes no other site to its key."""
    private = _load(key)
    names = _names(hosts)
    domains: list[x509.GeneralName] = [name for name in names if isinstance(name, x509.DNSName)]
    networks: list[x509.GeneralName] = [
        x509.IPAddress(ip_network(name.value)) for name in names if isinstance(name, x509.IPAddress)
    ]
    # A kind of name that the list leaves out is unconstrained, so each kind gets at least an unusable entry.
    permitted = (domains or [x509.DNSName("invalid")]) + (networks or [x509.IPAddress(ip_network("0.0.0.0/32"))])
    subject = _subject(f"edgefl authority for {hosts[0]}"[:64])
    builder = (
        _builder(subject, subject, private, AUTHORITY_DAYS, authority=True)
        # Not critical, because small TLS libraries refuse a critical extension that they do not know.
        .add_extension(x509.NameConstraints(permitted, None), critical=False)
    )
    return _sign(builder, private)


def server_certificate(key: str, hosts: Sequence[str], ca: str, ca_key: str) -> str:
    signer = _load(ca_key)
    issuer = x509.load_pem_x509_certificate(ca.encode()).subject
    builder = (
        _builder(_subject("edgefl broker"), issuer, _load(key), SERVER_DAYS, authority=False)
        .add_extension(x509.SubjectAlternativeName(_names(hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    return _sign(builder, signer)


def expiry(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int, *, authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(timezone.utc)
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=2))  # for clocks that lag
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _sign(builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> str:
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _load(key: str) -> ec.EllipticCurvePrivateKey:
    private = serialization.load_pem_private_key(key.encode(), password=None)
    if not isinstance(private, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return private


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    def name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return [name(host) for host in hosts]
