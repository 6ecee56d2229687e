"""The page that makes a phone's browser a device."""

from edgefl.targets.web.build import fetch_page
from edgefl.targets.web.page import Page

__all__ = ["Page", "fetch_page"]
