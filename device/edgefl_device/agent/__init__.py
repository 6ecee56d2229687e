"""A real device: its main loop, its worker and its board's sensors."""
