"""The layers between packets and frames. Each takes bytes through `stream.Receiver` and hands bytes on."""
