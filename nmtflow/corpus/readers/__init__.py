"""One reader for each kind of file. `corpus/formats.py` has the table that chooses among them."""
