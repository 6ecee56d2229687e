"""Questions about a job: how its data differ, which strategy suits it, and what it costs a device."""
