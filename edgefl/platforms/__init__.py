"""Devices that do not run Python: firmware, and the phone page."""
