"""The kinds of device: Python, firmware, and the phone page."""
