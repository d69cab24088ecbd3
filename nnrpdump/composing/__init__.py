"""What `encode` does around single frames: reads JSON text, and arranges the frames into connections."""
