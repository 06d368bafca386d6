import pytest
import websocket
from paho.mqtt import client as paho

from interop.protocols.clients import HOST, SECONDS, Mqtt, Stomp


@pytest.mark.parametrize("version", [paho.MQTTv31, paho.MQTTv311, paho.MQTTv5])
def test_mqtt_passes_small_and_large_messages_both_ways(stack, site, name, version):
    web = Mqtt(stack, site, name, transport="websockets", protocol=version)
    plain = Mqtt(stack, site)
    web.subscribe(f"{name}/down")
    plain.subscribe(f"{name}/up")
    payloads = [b"", b"\xff", bytes(range(256)) * 1200]
    for payload in payloads:
        web.publish(f"{name}/up", payload)
        plain.publish(f"{name}/down", payload)
    assert web.payloads(3) == plain.payloads(3) == payloads


def test_stomp_passes_messages_both_ways(stack, site, name):
    web, plain = Stomp(stack, site, is_web=True), Stomp(stack, site)
    web.call("subscribe", f"/topic/{name}.down", "0")
    plain.call("subscribe", f"/topic/{name}.up", "0")
    for body in [b"small", "é".encode() * 100_000]:
        web.call("send", f"/topic/{name}.up", body)
        plain.call("send", f"/topic/{name}.down", body)
        assert web.receive().body == plain.receive().body == body


def connect(stack, site, **options):
    url = f"ws://{HOST}:{site.web_stomp}/ws"
    socket = websocket.create_connection(url, SECONDS, subprotocols=["v12.stomp"], **options)
    stack.callback(socket.close, timeout=0)
    return socket


def test_a_stomp_frame_may_span_messages_and_each_answer_is_one_message(stack, site, name):
    socket = connect(stack, site)
    assert socket.getsubprotocol() == "v12.stomp"
    for piece in ["CONN", "ECT\naccept-version:1.2\nlogin:guest\n", "passcode:guest\n\n\0"]:
        socket.send(piece)
    assert socket.recv().startswith("CONNECTED\n")
    send = f"SEND\ndestination:/queue/{name}\n\nm\0"
    socket.send(f"{send}{send}SUBSCRIBE\nid:0\ndestination:/queue/{name}\n\n\0")
    for frame in socket.recv(), socket.recv():
        assert frame.startswith("MESSAGE\n")
        assert frame.rstrip("\n").endswith("\n\nm\0")
    socket.ping(b"there?")
    assert socket.recv_data(control_frame=True) == (websocket.ABNF.OPCODE_PONG, b"there?")


def test_another_path_is_not_found(site):
    with pytest.raises(websocket.WebSocketBadStatusException, match="404"):
        websocket.create_connection(f"ws://{HOST}:{site.web_stomp}/other", SECONDS)


def test_a_page_of_another_site_cannot_log_in_as_guest(stack, arneb):
    socket = connect(stack, arneb, origin="https://shop.example")
    socket.send("CONNECT\naccept-version:1.2\n\n\0")
    assert socket.recv().startswith("ERROR\n")
