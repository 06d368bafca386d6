"""Imported before all else, this applies eventlet's patches if `$CONCURRENCY` asks for them."""

import os

IS_GREEN = os.environ.get("CONCURRENCY") == "eventlet"

if IS_GREEN:
    import eventlet

    eventlet.monkey_patch()
