"""The cassette: its file format, storage, redaction and import."""
