"""The cases of `edges` in which Arneb means to differ from RabbitMQ, each with its reason.

A case that is listed here fails if it stops differing. Keep docs/compatibility.md in step.
"""

DELIBERATE_DIFFERENCES: dict[str, str] = {
    "unknown_protocol": "Arneb names AMQP 0-9-1, and RabbitMQ AMQP 1.0",
    "handshake[least frame_max]": "Arneb serves the least frame size that AMQP 0-9-1 allows",
    "delivery_count_between_quorum_queues": "a dead letter starts its count anew in its next queue",
    "expiry_behind_a_higher_priority": "a message expires at the head of its own priority",
    "shared_prefetch_after_a_quorum_consumer": "a global prefetch holds for every consumer",
    "stream_converts_to_amqp_1_0_and_back": "a stream hands messages out as they were published",
}
