"""Runs the service under uvicorn. Each worker is a new process that opens the store itself."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, HttpUrl

from memory_engine import Memory, Settings
from memory_engine.core.errors import as_input_error
from memory_engine.server.app import create_app
from memory_engine.server.proxy.options import ProxyOptions
from memory_engine.server.upstream import Upstream

_CONFIG_VARIABLE = "_MEMORY_ENGINE_LAUNCH"


class ServerConfig(BaseModel):
    """The options of `serve`, passed to the worker processes in an environment variable."""

    store: Path
    config: Path | None
    upstream: HttpUrl | None
    upstream_model: str | None
    proxy: ProxyOptions

    @classmethod
    def from_options(cls, **options: Any) -> Self:
        """Validate command-line options. Raise an `InputError` that names the invalid flag."""
        with as_input_error("--"):
            return cls(**options)

    def run_server(self, host: str, port: int, workers: int) -> None:
        """Serve requests until the process is stopped."""
        os.environ[_CONFIG_VARIABLE] = self.model_dump_json()
        with TemporaryDirectory() as metrics_directory:
            if workers > 1:  # lets any worker report the metrics of all workers
                os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics_directory
            uvicorn.run(
                f"{__name__}:{create_worker_app.__name__}",
                factory=True,
                host=host,
                port=port,
                workers=workers,
                access_log=False,  # query strings contain user ids
                server_header=False,
                timeout_worker_healthcheck=60,  # loading a model holds the GIL for seconds
            )


def create_worker_app() -> FastAPI:
    """Create the application in a worker process."""
    server_config = ServerConfig.model_validate_json(os.environ[_CONFIG_VARIABLE])
    settings = Settings.from_file(server_config.config) if server_config.config else Settings()
    key = os.environ.get("MEMORY_ENGINE_UPSTREAM_KEY")
    upstream = (
        Upstream(str(server_config.upstream), key, server_config.upstream_model)
        if server_config.upstream
        else None
    )
    return create_app(Memory(server_config.store, settings), upstream, server_config.proxy)
