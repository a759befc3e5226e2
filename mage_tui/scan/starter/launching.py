"""The `forward` that launches a Triton kernel, and leaves its inputs as they were."""

from collections.abc import Mapping

from mage_tui.scan.starter.task_file import TaskFile, call


def launch(task: TaskFile, kernel: str, grid: str, arguments: Mapping[str, str], outputs: list[str]) -> None:
    """`arguments` has the code for each of the kernel's parameters and Triton's options."""
    task.body.append(f"grid = {grid}" if kernel != "grid" else f"grid_ = {grid}")
    start = f"{kernel}[grid]" if kernel != "grid" else "grid[grid_]"
    task.body.append(call(start, [f"{name}={code}" for name, code in arguments.items()]))
    result = ", ".join(outputs) or task.fill_in("the result: the kernel was not seen to write to any of its arguments")
    task.body.append(f"return {result}")
