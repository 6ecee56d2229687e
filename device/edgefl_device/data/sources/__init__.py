"""Where bytes come from: a file, a topic, or a topic's store."""
