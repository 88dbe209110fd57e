"""The versioned file of tensors and JSON, and writes that are whole or not at all."""
