"""Timings and sizes. Run them with scripts/benchmark."""
