"""What deployment tools do to RabbitMQ, done to Arneb under RabbitMQ's names."""
