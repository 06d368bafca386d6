"""AMQP client libraries' own integration tests."""
