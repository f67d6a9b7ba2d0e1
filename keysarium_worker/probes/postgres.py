"""Logging in to PostgreSQL, as far as "ready for query". A driver would be a large dependency for so little."""

import asyncio
import base64
import getpass
import hashlib
import hmac
import os
import struct
import unicodedata

from keysarium_worker.probes.address import Address
from keysarium_worker.probes.attempt import Down, Surroundings, Up
from keysarium_worker.probes.sockets import connected, unverified_tls

_PROTOCOL_3, _TLS_REQUEST = 196608, 80877103
_ACCEPTED, _CLEAR_TEXT, _MD5, _SASL, _SASL_CONTINUE, _SASL_FINAL = 0, 3, 5, 10, 11, 12
_LONGEST_MESSAGE = 1 << 16
_MOST_ROUNDS = 1_000_000
_STRANGER = "what answers is not PostgreSQL"


async def ask_postgres(address: Address, around: Surroundings) -> Up:
    host, port, user = address.host or "localhost", address.port or 5432, address.user or getpass.getuser()
    is_local = host.startswith("/")
    async with connected(f"{host}/.s.PGSQL.{port}" if is_local else host, port) as (reader, writer):
        if not is_local and (mode := address.options.get("sslmode", "prefer")) != "disable":
            writer.write(struct.pack("!II", 8, _TLS_REQUEST))
            if (answer := await reader.readexactly(1)) == b"S":
                is_verified = mode.startswith("verify")
                authority = address.options.get("sslrootcert")
                tls = around.tls(None if authority == "system" else authority) if is_verified else unverified_tls()
                await writer.start_tls(tls, server_hostname=host)
            elif answer != b"N":
                raise Down(_STRANGER)
            elif mode not in ("prefer", "allow"):
                raise Down("PostgreSQL offers no TLS, which the URL requires")
        words = ["user", user, "database", address.path[1:] or user, "application_name", "keysarium-worker", "", ""]
        _send(writer, b"", struct.pack("!I", _PROTOCOL_3) + "\0".join(words).encode())
        return await _log_in(reader, writer, user, address.password)


async def _log_in(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, user: str, password: str) -> Up:
    greeting = b"n=,r=" + base64.b64encode(os.urandom(18))
    while True:
        kind, length = struct.unpack("!cI", await reader.readexactly(5))
        if kind not in b"RESKNZv" or not 4 <= length <= _LONGEST_MESSAGE:
            raise Down(_STRANGER)
        body = await reader.readexactly(length - 4)
        if kind == b"E":
            fields = {field[:1]: field[1:] for field in body.decode(errors="replace").split("\0")}
            raise Down(f"PostgreSQL says: {fields.get('M', 'an error')}")
        if kind == b"Z":
            _send(writer, b"X", b"")
            return Up("PostgreSQL answers")
        method, data = int.from_bytes(body[:4]), body[4:]
        if kind != b"R" or method in (_ACCEPTED, _SASL_FINAL):
            continue
        if not password:
            return Up("PostgreSQL answers", "PostgreSQL asks for a password, and the URL has none")
        if method == _CLEAR_TEXT:
            _send(writer, b"p", password.encode() + b"\0")
        elif method == _MD5:
            _send(writer, b"p", b"md5" + _md5(_md5((password + user).encode()) + data) + b"\0")
        elif method == _SASL and b"SCRAM-SHA-256" in data.split(b"\0"):
            _send(writer, b"p", b"SCRAM-SHA-256\0" + struct.pack("!I", len(greeting) + 3) + b"n,," + greeting)
        elif method == _SASL_CONTINUE:
            _send(writer, b"p", await asyncio.to_thread(_scram_proof, password, greeting, data))
        else:
            return Up("PostgreSQL answers (its way of logging in was not tried)")


def _send(writer: asyncio.StreamWriter, kind: bytes, body: bytes) -> None:
    writer.write(kind + struct.pack("!I", len(body) + 4) + body)


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).hexdigest().encode()


def _scram_proof(password: str, greeting: bytes, challenge: bytes) -> bytes:
    """The client's final message of RFC 5802."""
    fields = {field[:1]: field[2:] for field in challenge.split(b",")}
    if (rounds := int(fields[b"i"])) > _MOST_ROUNDS:
        raise Down(f"PostgreSQL asks for more than {_MOST_ROUNDS:,} rounds of SCRAM")
    prepared = unicodedata.normalize("NFKC", password).encode()
    key = hmac.digest(
        hashlib.pbkdf2_hmac("sha256", prepared, base64.b64decode(fields[b"s"]), rounds), b"Client Key", "sha256"
    )
    reply = b"c=biws,r=" + fields[b"r"]
    signature = hmac.digest(hashlib.sha256(key).digest(), b",".join([greeting, challenge, reply]), "sha256")
    return reply + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))
