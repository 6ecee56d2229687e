"""The devices as a strategy sees them, whether they are simulated or reached over MQTT."""
