"""How the devices' data differ, from what they said about it."""
