"""Renders and compares conversations."""
