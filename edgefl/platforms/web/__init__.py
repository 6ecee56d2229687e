"""The page that makes a phone's browser a device."""

from edgefl.platforms.web.build import fetch_page
from edgefl.platforms.web.page import Page
