"""The HTTP service, the memory proxy and the inspector."""

from memory_engine.core.extras import require_extra

with require_extra("server"):
    from memory_engine.server.app import create_app
    from memory_engine.server.proxy.options import ProxyOptions
    from memory_engine.server.upstream import Upstream

__all__ = ["ProxyOptions", "Upstream", "create_app"]
