"""The console asks before it leaves a broker with no administrator. Each test has its own."""

import os
from pathlib import Path
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

from interop.harness.brokers import Arneb

QUESTION = "Leave the broker with no administrator"
WAYS_TO_GO = pytest.mark.parametrize(
    ("button", "fields"), [("Delete", {}), ("Edit", {"Tags": "monitoring"})], ids=["user", "tag"]
)


@pytest.fixture
def broker(tmp_path):
    broker = Arneb(tmp_path, Path(os.environ["ARNEB"]))
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()


def guest_is_administrator(broker):
    try:
        return bool(broker.api("GET", "users"))
    except HTTPError as error:
        assert error.code == 401
        return False


@WAYS_TO_GO
def test_the_last_administrator_goes_only_after_a_tick(visitor, broker, button, fields):
    broker.api("PUT", "users/locked", {"password_hash": "", "tags": "administrator"})
    visitor.log_in()
    visitor.open("users")
    visitor.submit(button, fields, visitor.row("guest"))
    question = visitor.dialog.get_by_label(QUESTION)
    # The browser has refused the form, and points at what it lacks.
    expect(question).to_be_focused()
    expect(visitor.dialog).to_contain_text("--default-user")
    assert guest_is_administrator(broker)

    question.check()
    visitor.dialog.locator("button.primary").click()
    expect(visitor.dialog).to_have_count(0)
    assert not guest_is_administrator(broker)


@WAYS_TO_GO
def test_one_of_two_administrators_goes_with_no_such_question(visitor, broker, button, fields):
    broker.api("PUT", "users/second", {"password": "secret", "tags": "administrator"})
    visitor.log_in()
    visitor.open("users")
    visitor.do(button, fields, visitor.row("guest"))
    assert not guest_is_administrator(broker)


def test_the_last_administrator_changes_its_password_with_no_such_question(visitor):
    visitor.log_in()
    visitor.open("users")
    visitor.do("Edit", {"Password": "changed"}, visitor.row("guest"))
    visitor.log_in("guest", "changed")
