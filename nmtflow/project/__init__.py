"""A project folder: its settings, presets and state."""
