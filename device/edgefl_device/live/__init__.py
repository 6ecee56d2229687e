"""Data that goes on arriving: growing files and MQTT topics. docs/reference/live.md describes both."""
