"""`arneb migrate` and docs/migrating.md, with a real RabbitMQ as the source."""
