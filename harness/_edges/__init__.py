"""Where the harness meets other libraries and the network."""
