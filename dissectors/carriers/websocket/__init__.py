"""WebSocket: masked, fragmented and deflated."""
