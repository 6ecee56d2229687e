"""How devices come into a run, and what the first of them settle."""
