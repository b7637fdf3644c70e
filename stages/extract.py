from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from nmtflow.layout import RAW, root, state
from nmtflow.parallel import cores
from nmtflow.project.outputs import output_folder
from nmtflow.stages import download


@dataclass(kw_only=True)
class Inputs(download.Inputs):
    """The same archives."""


def run(inputs: Inputs) -> None:
    from nmtflow.corpus.archives import unpack
    from nmtflow.corpus.download import Downloads

    downloads = Downloads(root(), state())
    paths = [downloads.fetch(archive)[0] for archive in inputs.archives]  # fetched again if this is a fresh clone
    with output_folder(RAW) as folder, ThreadPoolExecutor(cores()) as pool:
        list(pool.map(partial(unpack, folder=folder), inputs.archives, paths))
        (folder / ".keep").touch()  # DVC warns about an empty output
