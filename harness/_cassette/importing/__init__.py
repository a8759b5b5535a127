"""Converts the cassettes of vcrpy and cassetter."""
