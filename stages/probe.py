import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from nmtflow.files import write_json
from nmtflow.layout import PLOTS, REPORTS
from nmtflow.probes.settings import ProbeEntry
from nmtflow.project.params import Params
from nmtflow.stages.inputs import TrainingInputs
from nmtflow.stages.training import Training
from nmtflow.training.settings import LoopSettings

PLOTTED_EXAMPLES = 200
log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Inputs(TrainingInputs):
    name: str
    entry: ProbeEntry
    predicts_tokens = False

    @classmethod
    def of(cls, params: Params, key: str) -> Self:
        return cls(name=key, entry=params.probes[key])

    @property
    def stage(self) -> str:
        return f"probe@{self.name}"

    @property
    def loop(self) -> LoopSettings:
        return self.entry.training

    def shaping(self) -> dict[str, Any]:
        return {"entry": self.entry}

    def outputs(self) -> list[Path]:
        return [PLOTS / "probes" / self.name, REPORTS / f"probes/{self.name}.json"]


def run(inputs: Inputs) -> None:
    training = Training.open(inputs)
    if not training.is_finished():
        _train(inputs, training)
    training.deliver()


def _train(inputs: Inputs, training: Training) -> None:
    import numpy as np
    import torch

    from nmtflow.probes.probe import TEST, baseline, examples_of, probe_job
    from nmtflow.stages.session import session_of

    entry, job = inputs.entry, probe_job(inputs.entry)
    with session_of(training, job, inputs.stage, asdict(entry), {}) as session:
        plots, report = (session.result / output for output in inputs.outputs())
        trained, test = session.trained, examples_of(entry, TEST)
        with torch.no_grad():
            predicted = trained.model.predict(test).cpu().numpy()
        scores = {"loss": float(np.square(predicted - test.targets).mean()), "baseline": baseline(test)}
        log.info("mean squared error %(loss).3g; the baseline's is %(baseline).3g", scores)
        _plot(plots, entry, test.targets, predicted)
        write_json(report, scores | job.validate(trained.model, torch.float32) | {"train": trained.report()})
        session.tracked.metrics({"test": scores}, trained.progress.step)
        session.tracked.files(plots)


def _plot(folder: Path, entry: ProbeEntry, targets: Any, predicted: Any) -> None:
    import numpy as np

    from nmtflow.evaluation.plots import plot
    from nmtflow.probes.probe import gradient_flow

    with plot(folder / "predictions.png", entry.task, "target", "prediction") as axes:
        axes.scatter(targets[:, :PLOTTED_EXAMPLES], predicted[:, :PLOTTED_EXAMPLES], s=4)
        axes.axline((0, 0), slope=1, color="tab:red", linewidth=0.7)
    with plot(folder / "gradient-flow.png", "Gradient flow before training", "steps back", "log10 of the norm") as axes:
        for cell, norms in gradient_flow(entry.model, max(entry.length, 50)).items():
            axes.plot(np.log10(np.maximum(norms, 1e-30)), label=cell)
        axes.legend()
