# One broker, for a workstation or a test:
#
#   RABBITMQ_DEFAULT_PASS=... docker compose -f packaging/compose.yaml up --wait
name: arneb

services:
  broker:
    image: arneb
    build:
      context: ..
      dockerfile: packaging/Containerfile
    # The data folder is named after the host, so a new container must have the same name.
    hostname: broker
    environment:
      RABBITMQ_DEFAULT_USER: ${RABBITMQ_DEFAULT_USER:-admin}
      RABBITMQ_DEFAULT_PASS: ${RABBITMQ_DEFAULT_PASS:?choose a password for the administrator}
    # To serve other machines, leave out the address.
    ports:
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:15672:15672"
      - "127.0.0.1:15692:15692"
    volumes:
      - data:/var/lib/rabbitmq
    healthcheck:
      test: [CMD, rabbitmq-diagnostics, -q, check_running]
      interval: 5s
      timeout: 5s
      start_period: 5m
    restart: unless-stopped
    stop_grace_period: 1m

volumes:
  data:
