"""Running a broker: the embedded one, and Mosquitto's set-up."""
