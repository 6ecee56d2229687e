"""A client's link to a broker."""
