"""What a device does when it is asked: a file for each kind of task."""
