"""Hugging Face models as nmtflow translators. Only what runs their layers needs `transformers`."""
