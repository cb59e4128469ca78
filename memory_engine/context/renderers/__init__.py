"""Renderers that convert steps to a provider's request format, one module for each provider."""
