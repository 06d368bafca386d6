"""What an operator does: TLS, a move from RabbitMQ and back, and rabbitmqadmin."""
