"""Going from page to page."""

from playwright.sync_api import expect

from interop.console.queues import fill


def test_back_closes_a_dialog(console, channel, vhost):
    fill(channel, "q")
    console.open("queues", vhost=vhost)
    console.open("queue", vhost=vhost, name="q")
    console.click("Purge")
    console.page.go_back()
    expect(console.main.get_by_role("heading", name="Queues")).to_be_visible()
    expect(console.dialog).to_have_count(0)


def test_a_delete_or_a_close_leads_back_to_the_list_as_it_was(console, connect, channel, vhost):
    fill(channel, "job.1")
    channel.exchange_declare("job.2", "direct", auto_delete=False)
    connect(client_properties={"connection_name": "job.3"})
    for page, button in [("queues", "Delete"), ("exchanges", "Delete"), ("connections", "Close")]:
        console.open(page, vhost=vhost, search="job", sort="name", descending="true")
        address = console.page.url
        console.row("job").get_by_role("link").click()
        expect(console.main.get_by_role("heading", name="job")).to_be_visible()
        console.do(button, {})
        expect(console.page).to_have_url(address)
