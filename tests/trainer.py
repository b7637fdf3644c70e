"""Trains the tests' tiny model in a process of its own: FOLDER SETTINGS_AS_JSON. The weights go to FOLDER.pt."""

import json
import sys
from pathlib import Path

import torch

from nmtflow.training.processes import is_writer
from tests.helpers import fit

folder = Path(sys.argv[1])
listeners = [lambda step, _: print(step, flush=True)]
translator, _ = fit(folder, listeners=listeners, finish=False, log_every=1, **json.loads(sys.argv[2]))
if is_writer():
    torch.save(torch.cat([weight.detach().flatten() for weight in translator.model.parameters()]), f"{folder}.pt")
