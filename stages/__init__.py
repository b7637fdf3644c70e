"""One thin module per DVC stage: settings in, library call, files out.

A stage's module has a dataclass `Inputs` and a function `run(inputs)`, and is listed in `dvc.yaml`. `configure` imports
every one of them, so what is slow to import is imported inside the functions.
"""
