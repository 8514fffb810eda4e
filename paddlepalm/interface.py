"""The contracts for the custom parts of YAML jobs, under their old lower-case names."""

from collections.abc import Iterator, Mapping
from typing import Any

from paddlepalm.backbone.base_backbone import Backbone
from paddlepalm.bridge.declarations import Arrays
from paddlepalm.head.base_head import Head
from paddlepalm.reader.base_reader import Reader

Config = Mapping[str, Any]


class reader(Reader):
    """The class `Reader` of reader/<name>.py."""

    def __init__(self, config: Config, phase: str = "train") -> None:
        super().__init__(phase)

    def load_data(self) -> None:
        """Get ready to iterate over the file that the configuration names for this phase."""

    def iterator(self) -> Iterator[Mapping[str, Any]]:
        raise NotImplementedError(f"{type(self).__name__} must define iterator")


class backbone(Backbone):
    """The class `Model` of backbone/<name>.py."""

    def __init__(self, config: Config, phase: str = "train") -> None:
        super().__init__(phase)


class task_paradigm(Head):
    """The class `TaskParadigm` of task_paradigm/<name>.py."""

    def __init__(
        self, config: Config, phase: str = "train", backbone_config: Config | None = None
    ) -> None:
        super().__init__(phase)

    def postprocess(self, rt_outputs: Arrays) -> Any:
        """See a batch's outputs, in either phase."""

    def epoch_postprocess(self, post_inputs: Any = None, output_dir: str | None = None) -> Any:
        """See the end of a prediction. Jobs call it with `post_inputs` alone."""
