"""Logins, users, vhosts, policies and connections."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import amqp
import pytest
from playwright.sync_api import expect

from interop.console.queues import bodies, fill

EVERYTHING = dict.fromkeys(("configure", "write", "read"), ".*")


def test_a_login_shows_what_its_tag_allows_until_the_logout(visitor, broker, vhost):
    broker.api("PUT", "users/viewer", {"password": "secret", "tags": "management"})
    broker.api("PUT", ("permissions", vhost, "viewer"), EVERYTHING)
    page = visitor.page
    visitor.try_to_log_in("viewer", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("password is wrong")
    visitor.log_in("viewer", "secret")
    expect(visitor.tile("Ready")).to_have_text("0")
    expect(page.get_by_role("link", name="Users")).to_have_count(0)
    expect(page.get_by_role("option")).to_have_text(["All virtual hosts", vhost])
    assert page.evaluate("document.cookie + JSON.stringify(localStorage)") == "{}"

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Password")).to_be_visible()


def test_the_overview_gives_arnebs_own_version(console, broker):
    console.open("overview")
    version = broker.api("GET", "overview")["implementation_version"]
    expect(console.main).to_contain_text(f"Arneb {version}")


def test_the_theme_follows_the_system_unless_it_is_switched(visitor):
    body, light, dark = visitor.page.locator("body"), "rgb(246, 247, 249)", "rgb(13, 16, 23)"
    expect(body).to_have_css("background-color", light)
    visitor.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    visitor.log_in()
    visitor.page.get_by_role("button", name="Switch theme").click()
    visitor.page.reload()
    expect(body).to_have_css("background-color", light)


def test_a_user_is_created_granted_limited_changed_revoked_and_deleted(console, connect, vhost):
    console.open("users")
    nova = console.row("nova")
    console.do("New user", {"Name": "nova", "Password": "first"})
    console.do("Grant", {"Virtual host": vhost}, nova)
    channel = connect("nova", "first").channel()
    channel.queue_declare("anything")

    console.do(vhost, {"Configure": "^nova"}, nova)
    with pytest.raises(amqp.AccessRefused):
        channel.queue_declare("other")
    console.do("Edit", {"Tags": "monitoring"}, nova)
    expect(nova).to_contain_text("monitoring")
    console.submit("New user", {"Name": "nova", "Password": "taken"})
    expect(console.dialog.get_by_role("alert")).to_have_text("That name is taken.")
    console.click("Cancel", console.dialog)
    connect("nova", "first")
    console.do("Edit", {"Password": "second"}, nova)
    connect("nova", "second")

    console.do("Revoke", {}, nova)
    with pytest.raises(amqp.NotAllowed):
        connect("nova", "second")
    console.do("Delete", {}, nova)
    with pytest.raises(amqp.AccessRefused):
        connect("nova", "second")


def test_tags_are_chosen_and_those_of_other_tools_stay_until_they_are_unticked(console, broker):
    def tags():
        return broker.api("GET", "users/ops")["tags"]

    broker.api("PUT", "users/ops", {"password": "secret", "tags": "management,monitoring,admin"})
    console.open("users")
    ops = console.row("ops")
    console.do("Edit", {"Password": "other"}, ops)
    assert tags() == ["management", "monitoring", "admin"]

    console.click("Edit", ops)
    expect(console.dialog.locator("input:not([type=password], [type=checkbox])")).to_have_count(0)
    console.dialog.get_by_label("Tags").select_option("policymaker,monitoring")
    console.dialog.get_by_label("Also admin").uncheck()
    console.dialog.get_by_label("Also impersonator").check()
    console.click("Save", console.dialog)
    expect(console.dialog).to_have_count(0)
    assert tags() == ["policymaker", "monitoring", "impersonator"]
    broker.api("DELETE", "users/ops")


@pytest.mark.parametrize("kind", ["policy", "operator policy"])
def test_a_policy_is_set_changed_and_deleted(console, channel, vhost, kind):
    def kept_of_three():
        channel.queue_purge("q")
        for _ in range(3):
            channel.basic_publish(amqp.Message(""), routing_key="q")
        return channel.queue_declare("q", passive=True).message_count

    channel.queue_declare("q")
    console.open("policies", vhost=vhost)
    fields = {"Name": "cap", "Pattern": "^q$", "Definition": '{"max-length": 1}'}
    assert "q (classic) would gain it" in console.do_after_preview(f"New {kind}", fields)
    assert kept_of_three() == 1
    console.do_after_preview("Edit", {"Definition": '{"max-length": 2}'}, console.row("cap"))
    assert kept_of_three() == 2
    console.open("queues", vhost=vhost)
    expect(console.row("classic").locator(".badge").last).to_have_text(f"{kind} cap")
    console.open("policies", vhost=vhost)
    assert "would lose it" in console.do_after_preview("Delete", {}, console.row("cap"))
    assert kept_of_three() == 3


def test_a_policy_shows_what_it_would_drop_and_whom_it_would_leave(console, broker, channel, vhost):
    fill(channel, "orders", *"0123456789")
    fill(channel, "capped")
    fill(channel, "capped.log", **{"x-queue-type": "stream"})
    policy = {"pattern": "^capped", "apply-to": "queues", "definition": {"max-length-bytes": 1}}
    broker.api("PUT", ("policies", vhost, "cap"), policy)
    console.open("policies", vhost=vhost)

    console.submit("Edit", {"Pattern": ""}, console.row("cap"))
    expect(console.preview).to_contain_text(
        "orders (classic) would gain it. 9 messages would be dr"
    )
    console.finish_double_click()
    console.fill({"Pattern": "^capped", "Definition": '{"max-length": 1}'})
    expect(console.preview).to_have_count(0)
    console.confirm()
    expect(console.preview).to_contain_text("would lose it. max-length is not for a stream queue.")
    console.fill({"Definition": '{"max-age": "7d"}'})
    console.confirm()
    expect(console.alert).to_contain_text("such as 7D")
    console.click("Cancel", console.dialog)
    assert len(bodies(channel, "orders")) == 10
    assert broker.api("GET", ("policies", vhost, "cap")).items() >= policy.items()


def test_a_grant_starts_from_the_rights_that_the_user_has_there(console, broker, vhost):
    narrow = {"configure": "^$", "write": "^a", "read": "^b"}
    broker.api("PUT", "users/narrow", {"password": "secret", "tags": ""})
    broker.api("PUT", ("permissions", vhost, "narrow"), narrow)
    console.open("users")
    console.click("Grant", console.row("narrow"))
    expect(console.dialog.get_by_label("Write")).to_have_value(".*")
    console.fill({"Virtual host": vhost})
    expect(console.dialog.get_by_label("Write")).to_have_value("^a")
    console.confirm()
    expect(console.dialog).to_have_count(0)
    assert broker.api("GET", ("permissions", vhost, "narrow")).items() >= narrow.items()
    broker.api("DELETE", "users/narrow")


def test_a_new_password_can_close_the_connections_of_the_old(visitor, broker, connect, vhost):
    broker.api("PUT", "users/leaked", {"password": "first", "tags": "administrator"})
    broker.api("PUT", ("permissions", vhost, "leaked"), EVERYTHING)
    connection = connect("leaked", "first")
    visitor.log_in("leaked", "first")
    visitor.open("users")
    fields = {"Password": "second", "Close this user's connections": "yes"}
    visitor.do("Edit", fields, visitor.row("leaked"))
    with pytest.raises(amqp.ConnectionForced):
        connection.drain_events(timeout=20)
    broker.api("DELETE", "users/leaked")


def test_a_monitor_is_told_what_it_cannot_see_and_gets_new_rights_at_once(
    visitor, broker, channel, vhost
):
    fill(channel, "hidden", "a")
    broker.api("PUT", "users/watcher", {"password": "secret", "tags": "monitoring"})
    visitor.log_in("watcher", "secret")
    longest = visitor.main.get_by_label("Longest queues")
    expect(longest).to_contain_text("cannot be shown, since you have no permissions")
    expect(longest).not_to_contain_text("Every queue is empty")

    broker.api("PUT", ("permissions", vhost, "watcher"), EVERYTHING)
    expect(longest.get_by_role("link", name="hidden")).to_be_visible()
    password_hash = broker.api("GET", "users/watcher")["password_hash"]
    broker.api("PUT", "users/watcher", {"password_hash": password_hash, "tags": "administrator"})
    expect(visitor.page.get_by_role("link", name="Users")).to_be_visible()
    broker.api("DELETE", "users/watcher")


def test_connections_are_found_by_client_user_and_pid(console, broker, connect, vhost):
    broker.api("PUT", "users/cinder", {"password": "secret", "tags": ""})
    broker.api("PUT", ("permissions", vhost, "cinder"), EVERYTHING)
    connect(client_properties={"connection_name": "nova-compute:9876543:6e1c"})
    connect("cinder", "secret", client_properties={"connection_name": "other", "pid": 1234567})
    console.open("connections", vhost=vhost)
    for text, found in [
        ("NOVA", "nova"),
        ("cinder", "other"),
        ("9876543", "nova"),
        ("1234567", "other"),
    ]:
        console.main.get_by_role("searchbox").fill(text)
        expect(console.main.locator("tbody tr")).to_have_text([re.compile(f"{found}.*AMQP 0-9-1")])
    broker.api("DELETE", "users/cinder")


def test_a_connection_is_shown_and_closed(console, connect, vhost):
    connection = connect(client_properties={"connection_name": "nova-compute"})
    connection.channel().confirm_select()
    console.open("connections", vhost=vhost)
    console.row("nova-compute").get_by_role("link").click()
    expect(console.row("confirms")).to_be_visible()
    console.do("Close", {})
    with pytest.raises(amqp.ConnectionForced):
        connection.drain_events(timeout=20)


def test_a_vhost_is_created_exported_deleted_and_imported(console, connect, tmp_path):
    console.open("vhosts")
    console.do("New virtual host", {"Name": "staging"})
    connect(vhost="staging").channel().queue_declare("q", durable=True)
    with console.page.expect_download() as download:
        console.click("Export definitions")
    download.value.save_as(file := tmp_path / "definitions.json")
    assert [it["name"] for it in json.loads(file.read_text())["queues"]] == ["q"]

    console.do("Delete", {"Type its name": "staging"}, console.row("staging"))
    with pytest.raises(amqp.NotAllowed):
        connect(vhost="staging")
    console.do("Import definitions", {"File": str(file)})
    connect(vhost="staging").channel().queue_declare("q", passive=True)
    expect(console.toasts).to_contain_text("1 queue")


def test_an_import_says_what_it_left_out_and_refuses_a_file_with_nothing(console, tmp_path):
    console.open("vhosts")
    for text, words in [
        ("{}", "defines nothing"),
        ("[]", "must be a JSON object"),
        ("", "not JSON"),
    ]:
        (file := tmp_path / f"{len(words)}.json").write_text(text)
        console.submit("Import definitions", {"File": str(file)})
        expect(console.alert).to_contain_text(words)
        console.click("Cancel", console.dialog)
    file.write_text('\ufeff{"vhosts": [{"name": "/"}], "extras": []}')
    console.submit("Import definitions", {"File": str(file)})
    expect(console.dialog.get_by_role("listitem")).to_have_text("skipped 'extras': it is unknown")
    expect(console.alert).to_have_count(0)


class OtherSite(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("content-type", "text/html")
        self.end_headers()


def test_a_page_of_another_origin_can_neither_write_nor_frame(visitor):
    visitor.log_in()
    site = HTTPServer(("127.0.0.1", 0), OtherSite)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    page = visitor.page.context.new_page()
    page.goto(f"http://127.0.0.1:{site.server_port}")

    write = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'})"
    with page.expect_response("**/api/definitions") as answer:
        page.evaluate(write, f"{visitor.url}/api/definitions")
    assert answer.value.status == 403
    with page.expect_console_message(lambda it: "frame-ancestors" in it.text):
        page.set_content(f'<iframe src="{visitor.url}"></iframe>')
