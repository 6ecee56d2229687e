"""Data that goes on arriving: growing files and MQTT topics. docs/live.md describes both."""
