"""Export the ONNX graph that will ship: int8 if validation allows it, or else fp32."""

from sortgate.task import Task, run
from sortgate.train import steps


def main(task: Task) -> None:
    steps.graph(task)


if __name__ == "__main__":
    run(main)
