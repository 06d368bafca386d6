"""An oslo.messaging driver on Arneb's RPC library: `transport_url = arneb://...`."""
