"""Suites that do the same on Arneb and on RabbitMQ, and compare the answers."""
