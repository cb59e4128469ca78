"""Recall benchmarks, prompt replay and usage statistics, built on the public API."""
