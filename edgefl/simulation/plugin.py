"""Puts a simulation's data on each Dask worker."""

from typing import Any

from distributed import WorkerPlugin

from edgefl.simulation.site import SITES, Site


class SitePlugin(WorkerPlugin):
    def __init__(self, key: str, *site_arguments: Any) -> None:
        self._key, self._arguments = key, site_arguments

    def setup(self, worker: object) -> None:
        SITES[self._key] = Site(*self._arguments)

    def teardown(self, worker: object) -> None:
        SITES.pop(self._key, None)
