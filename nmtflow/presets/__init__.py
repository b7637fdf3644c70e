"""Presets: each YAML file holds only its differences from the defaults, or from its `base`."""
