"""Small parts that know nothing of learning."""
