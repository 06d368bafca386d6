import asyncio
import contextlib
import json
from http.client import HTTPConnection

import pytest
import rstream
from rstream import AMQPMessage, CompressionType, ConsumerOffsetSpecification, OffsetType

from interop.protocols.clients import HOST, read_stream, run, stream_login


def message(number, publishing_id=None):
    made = AMQPMessage(body=b"%d" % number)
    made.publishing_id = publishing_id
    return made


def numbers(arrived):
    return [int(bytes(message.body)) for message, _ in arrived]


async def fill(site, stream, messages, publisher_name=None, **options):
    async with rstream.Producer(**stream_login(site), **options) as producer:
        await producer.create_stream(stream, exists_ok=True)
        for one in messages:
            await producer.send_wait(stream, one, publisher_name)


def test_a_stored_offset_is_found_by_another_connection(site, name):
    async def story():
        await fill(site, name, map(message, range(5)))
        async with rstream.Consumer(**stream_login(site)) as consumer:
            with pytest.raises(rstream.OffsetNotFound):
                await consumer.query_offset(name, "reader")
            await consumer.store_offset(name, "reader", 3)
        async with rstream.Consumer(**stream_login(site)) as consumer:
            while True:  # storing has no answer
                with contextlib.suppress(rstream.OffsetNotFound):
                    offset = await consumer.query_offset(name, "reader")
                    break
        start = ConsumerOffsetSpecification(OffsetType.OFFSET, offset)
        assert numbers(await read_stream(site, name, 2, offset_specification=start)) == [3, 4]

    run(story())


def test_a_named_publishers_repeats_are_dropped(site, name):
    async def story():
        for ids in [1, 2, 3], [2, 3, 4]:
            await fill(site, name, [message(it, publishing_id=it) for it in ids], "writer")
        assert numbers(await read_stream(site, name, 4)) == [1, 2, 3, 4]

    run(story())


@pytest.mark.parametrize("compression", [CompressionType.No, CompressionType.Gzip])
def test_each_record_of_a_sub_batch_has_an_offset(site, name, compression):
    async def story():
        async with rstream.Producer(**stream_login(site)) as producer:
            await producer.create_stream(name)
            batch, confirms = list(map(message, range(50))), asyncio.Queue()
            await producer.send_sub_entry(name, batch, compression, None, confirms.put_nowait)
            assert (await confirms.get()).is_confirmed
            await producer.send_wait(name, message(50))
        arrived = await read_stream(site, name, 51)
        assert (numbers(arrived), arrived[-1][1].offset) == (list(range(51)), 50)

    run(story())


def test_last_is_the_start_of_the_last_batch(site, name):
    async def story():
        await fill(site, name, map(message, range(3)))
        async with rstream.Producer(**stream_login(site)) as producer:
            confirms = asyncio.Queue()
            await producer.send_batch(name, [message(3), message(4)], None, confirms.put_nowait)
            assert all([(await confirms.get()).is_confirmed for _ in range(2)])
        last = ConsumerOffsetSpecification(OffsetType.LAST)
        assert numbers(await read_stream(site, name, 2, offset_specification=last)) == [3, 4]

    run(story())


def test_the_api_lists_publishers_and_consumers(site, name):
    def listed(path, *fields):
        with contextlib.closing(HTTPConnection(HOST, site.http)) as http:
            http.request(
                "GET", f"/api/stream/{path}", headers={"authorization": "Basic Z3Vlc3Q6Z3Vlc3Q="}
            )
            rows = json.load(http.getresponse())
        return [[row.get(it) for it in fields] for row in rows if row["queue"]["name"] == name]

    async def story():
        login = stream_login(site)
        async with rstream.Producer(**login) as producer, rstream.Consumer(**login) as consumer:
            await producer.create_stream(name)
            await producer.send_wait(name, message(0), "writer")
            await consumer.subscribe(name, lambda *_: None, properties={"a": "b"})
            # RabbitMQ shows samples.
            while [
                listed(f"publishers/%2F/{name}", "reference", "published", "confirmed"),
                listed("consumers", "properties", "consumed", "active", "activity_status"),
            ] != [[["writer", 1, 1]], [[{"a": "b"}, 1, True, "up"]]]:
                await asyncio.sleep(0.05)

    run(story())


def test_a_filter_leaves_other_values_out(site, name):
    async def parity(message):
        return "odd" if int(message.body) % 2 else "even"

    async def story():
        await fill(site, name, map(message, range(6)), filter_value_extractor=parity)
        odd = rstream.FilterConfiguration(["odd"], predicate=lambda _: True)
        assert numbers(await read_stream(site, name, 3, filter_input=odd)) == [1, 3, 5]

    run(story())


def test_a_super_streams_partitions_are_shared_among_single_active_consumers(site, name):
    async def key_of(message):
        return message.body.decode()

    async def story():
        login, arrived, news = stream_login(site), asyncio.Queue(), asyncio.Queue()
        active = {}

        async def join(member):
            async def update(is_active, context):
                news.put_nowait((context.stream, member if is_active else None))
                return rstream.OffsetSpecification(OffsetType.FIRST, 0)

            consumer = rstream.SuperStreamConsumer(**login, super_stream=name)
            await consumer.start()
            await consumer.subscribe(
                lambda message, _: arrived.put_nowait(int(bytes(message.body))),
                decoder=rstream.amqp_decoder,
                properties={
                    "single-active-consumer": "true",
                    "name": "group",
                    "super-stream": name,
                },
                consumer_update_listener=update,
            )
            return consumer

        async def wait_for_shares(members):
            while sorted(filter(None, active.values())) != members:
                stream, member = await news.get()
                active[stream] = member

        async with rstream.SuperStreamProducer(
            **login,
            super_stream=name,
            super_stream_creation_option=rstream.SuperStreamCreationOption(2),
            routing_extractor=key_of,
        ) as producer:
            first = await join("a")
            await wait_for_shares(["a", "a"])
            second = await join("b")
            await wait_for_shares(["a", "b"])
            for number in range(20):
                await producer.send(message(number))
            assert sorted([await arrived.get() for _ in range(20)]) == list(range(20))
            await first.close()
            await wait_for_shares(["b", "b"])
            await second.close()

    run(story())
