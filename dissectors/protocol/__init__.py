"""NNRP/1 preview4 as data. Decoding, encoding, trees, filters, JSON, `explain` and the Lua dissector all read it."""
