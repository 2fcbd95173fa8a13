"""Export the ONNX graph that will ship: int8 if validation allows it, or else fp32."""

import shutil

from sortgate.data.rows import read_validation
from sortgate.runtime.encoder import FrozenTokenizer
from sortgate.runtime.files import read_json, write_json
from sortgate.runtime.model import open_model
from sortgate.task import Task, run
from sortgate.train import int8
from sortgate.train.encoder import load_checkpoint
from sortgate.train.export import export_graph


def main(task: Task) -> None:
    paths = task.paths
    fp32, shipped = paths.model_files("fp32.onnx"), paths.model_files()
    network = load_checkpoint(paths.finetune, FrozenTokenizer(paths.tokenizer), task.kind.network.build)
    export_graph(network, read_json(fp32.spec)["labels"], fp32.graph)

    trial = None
    if task.params.graph.try_int8:
        int8.quantise(fp32.graph, shipped.graph)
        validation = read_validation(paths.dataset)
        trial = int8.compare(open_model(fp32), open_model(shipped), validation, task.params.graph)
        trial |= {"fp32_bytes": fp32.graph.stat().st_size, "int8_bytes": shipped.graph.stat().st_size}
    precision = "int8" if trial and trial["allowed"] else "fp32"
    if precision == "fp32":
        shutil.copyfile(fp32.graph, shipped.graph)
    write_json(paths.graph / "precision.json", {"precision": precision, "int8_trial": trial})


if __name__ == "__main__":
    run(main)
