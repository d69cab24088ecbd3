"""`proxy`: stands between a client and a server, forwards what they say, and hands a copy to the dissector."""
