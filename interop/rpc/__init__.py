"""The RPC library against real oslo.messaging, as client and as server."""
