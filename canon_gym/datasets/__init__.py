"""Demonstrations: collecting them, and their files."""
