"""Files of a translation job, filled with translations and otherwise left as they are."""
