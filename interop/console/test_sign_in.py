"""Signing in at an OAuth 2 issuer, which the test plays."""

import base64
import hashlib
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from interop.harness.brokers import Arneb


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Issuer(BaseHTTPRequestHandler):
    """Signs everybody in as ada, and gives the token only for the right verifier."""

    def do_GET(self):
        asked = dict(parse_qsl(urlsplit(self.path).query))
        answer = urlencode({"state": asked["state"], "code": asked["code_challenge"]})
        self.send_response(302)
        self.send_header("location", f"{asked['redirect_uri']}?{answer}")
        self.end_headers()

    def do_POST(self):
        asked = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        assert asked["code"] == encoded(hashlib.sha256(asked["code_verifier"].encode()).digest())
        claims = {"sub": "ada", "aud": "mq", "exp": int(time.time()) + 600}
        claims["scope"] = "mq.tag:administrator mq.read:*/*"
        parts = ({"alg": "RS256", "kid": "k"}, claims)
        signed = ".".join(encoded(json.dumps(part).encode()) for part in parts)
        command = ["openssl", "dgst", "-sha256", "-sign", self.server.key]
        token = f"{signed}.{encoded(subprocess.check_output(command, input=signed.encode()))}"
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token}).encode())


@pytest.fixture
def broker(tmp_path):
    issuer = ThreadingHTTPServer(("127.0.0.1", 0), Issuer)
    issuer.key, public = tmp_path / "key.pem", tmp_path / "public.pem"
    subprocess.check_call(["openssl", "genrsa", "-out", issuer.key, "2048"])
    subprocess.check_call(["openssl", "rsa", "-in", issuer.key, "-pubout", "-out", public])
    threading.Thread(target=issuer.serve_forever, daemon=True).start()
    (logins := tmp_path / "logins.conf").write_text(f"""
auth_backends.1 = oauth2
auth_oauth2.resource_server_id = mq
auth_oauth2.signing_keys.k = {public}
auth_oauth2.authorization_endpoint = http://127.0.0.1:{issuer.server_port}/authorize
auth_oauth2.token_endpoint = http://127.0.0.1:{issuer.server_port}/token
management.oauth_enabled = true
management.oauth_client_id = console
""")
    broker = Arneb(tmp_path, Path(os.environ["ARNEB"]), "--logins", logins)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
        issuer.shutdown()


def test_the_issuer_signs_a_user_in_until_they_log_out(visitor):
    page = visitor.page
    page.get_by_role("button", name="Use single sign-on").click()
    expect(page.get_by_role("complementary")).to_contain_text("ada")
    assert "code=" not in page.url
    visitor.open("users")
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("User name")).to_be_visible()


def test_an_answer_that_this_tab_has_not_asked_for_signs_nobody_in(visitor):
    visitor.page.goto(f"{visitor.url}/js/oidc-oauth/login-callback.html?code=c&state=s")
    expect(visitor.page.get_by_role("alert")).to_contain_text("did not begin in this tab")
