"""`arneb ctl`, compared with rabbitmqctl."""
