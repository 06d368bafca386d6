"""The volume service, with real clients, Keystone, tgt, PostgreSQL and RabbitMQ."""
