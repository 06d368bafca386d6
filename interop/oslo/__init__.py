"""oslo.messaging's own functional tests."""
