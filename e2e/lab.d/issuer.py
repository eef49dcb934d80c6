"""An OAuth issuer for client credentials, whose signed tokens the lab's first Kafka cluster accepts.

issuer.py keys                  prints the public key, as a JWK set
issuer.py serve IP SECONDS DIR  prints its URL, and issues tokens of that life until standard input ends

Any client id is let in with the secret SECRET, if it asks for the scope `kafka`. Each token is added to DIR/issued,
after its client's id. While DIR/down exists, every request gets a 503.
"""

import base64
import json
import os
import ssl
import subprocess
import sys
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote_plus

SECRET = "oauth secret&=+%:"
CERTIFICATES = Path(os.environ["LAB_CERTIFICATES"])
KEY = str(CERTIFICATES / "issuer.key")


def encode(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def openssl(*arguments: str, given: bytes = b"") -> bytes:
    return subprocess.run(["openssl", *arguments], input=given, capture_output=True, check=True).stdout


def keys() -> str:
    modulus = bytes.fromhex(openssl("rsa", "-in", KEY, "-noout", "-modulus").decode().removeprefix("Modulus="))
    key = {"kty": "RSA", "kid": "lab", "use": "sig", "alg": "RS256", "n": encode(modulus), "e": "AQAB"}
    return json.dumps({"keys": [key]})


def sign(client: str, audience: str, seconds: int) -> str:
    now = int(time.time())
    claims = {"iss": "lab", "sub": client, "aud": audience, "iat": now, "exp": now + seconds, "jti": uuid.uuid4().hex}
    text = ".".join(encode(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "lab"}, claims))
    return f"{text}.{encode(openssl('dgst', '-sha256', '-sign', KEY, given=text.encode()))}"


def serve(ip: str, seconds: int, directory: Path) -> None:
    def answer(authorization: str, form: dict[str, str]) -> tuple[int, dict[str, str | int]]:
        client, _, secret = base64.b64decode(authorization.removeprefix("Basic ")).decode().partition(":")
        if (directory / "down").exists():
            return 503, {}
        if unquote_plus(secret) != SECRET:
            return 401, {"error": "invalid_client"}
        if form.get("grant_type") != "client_credentials":
            return 400, {"error": "unsupported_grant_type"}
        if form.get("scope") != "kafka":
            return 400, {"error": "invalid_scope"}
        token = sign(unquote_plus(client), form.get("audience", "kafka"), seconds)
        with (directory / "issued").open("a") as issued:
            issued.write(f"{client} {token}\n")
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": seconds}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            status, fields = answer(self.headers.get("Authorization", ""), form)
            body = json.dumps(fields).encode()
            self.send_response_only(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(CERTIFICATES / "server.pem")
    server = ThreadingHTTPServer((ip, 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"https://{ip}:{server.server_port}/token", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["keys"]:
            print(keys())
        case ["serve", ip, seconds, directory]:
            serve(ip, int(seconds), Path(directory))
        case _:
            sys.exit(__doc__)
