"""Translators behind LibreTranslate's HTTP interface."""
