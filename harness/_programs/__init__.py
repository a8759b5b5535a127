"""Runs the model's JavaScript."""
