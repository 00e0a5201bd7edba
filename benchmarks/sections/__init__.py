"""The sections of benchmarks/run.py."""
